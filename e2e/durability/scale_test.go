package durability_test

import (
	"bufio"
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
)

var backlog = flag.Int("messages", 1_000_000, "how many messages of 1 KiB BenchmarkBacklog queues")

// flood publishes at QoS 1 over MQTT 3.1.1, a batch at a time.
func flood(b *testing.B, address string, count int) {
	conn, err := net.Dial("tcp", address)
	check(b, err)
	defer conn.Close()
	in := bufio.NewReader(conn)
	exchange := func(out []byte, answers int) { // CONNACK and PUBACK both have four bytes
		_, err := conn.Write(out)
		check(b, err)
		_, err = io.CopyN(io.Discard, in, int64(4*answers))
		check(b, err)
	}
	exchange([]byte("\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00"), 1)
	const batch, payloadBytes = 500, 1024
	var packets []byte
	for id := range uint16(batch) {
		packets = append(binary.AppendUvarint(append(packets, 0x32), 5+payloadBytes), 0, 1, 't')
		packets = append(binary.BigEndian.AppendUint16(packets, id+1), make([]byte, payloadBytes)...)
	}
	for left := count; left > 0; left -= batch {
		exchange(packets[:len(packets)/batch*min(left, batch)], min(left, batch))
	}
}

func peakResidentMiB(b *testing.B, n *rig.Node) (mebibytes float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.PID()))
	if err != nil {
		b.Skip("this needs Linux")
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &mebibytes)
	check(b, err)
	return mebibytes / 1024
}

// It queues a backlog for an absent client, kills the process, and drains the backlog after a restart.
func BenchmarkBacklog(b *testing.B) {
	for b.Loop() {
		n := rig.Start(b, fmt.Sprintf("broker: {max_offline_messages: %d, max_queued_messages: %[1]d}", *backlog))
		leave(b, n, "reader", "t")
		flood(b, n.Address, *backlog)
		b.ReportMetric(peakResidentMiB(b, n), "filling-peak-MiB")
		b.ReportMetric(n.Metric("holdfast_wal_size_bytes")/(1<<20), "disk-MiB")
		n.Kill()

		start := time.Now()
		n.Start()
		b.ReportMetric(time.Since(start).Seconds(), "restart-s")
		var received atomic.Int64
		rig.Connect(b, n.Address, rig.ClientOptions{ID: "reader", Persistent: true, OnMessage: func(*paho.Publish) { received.Add(1) }})
		for seen := int64(0); seen < int64(*backlog); seen = received.Load() {
			n.Await("the backlog to move", func() bool { return received.Load() > seen })
		}
		n.Await("the disk to be given back", func() bool { return n.Metric("holdfast_wal_size_bytes") < 64<<20 })
		b.ReportMetric(peakResidentMiB(b, n), "draining-peak-MiB")
		n.Stop()
	}
}
