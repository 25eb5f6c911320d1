package bench

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/cli"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

var backlog = flag.Int("messages", 1_000_000, "how many messages of 1 KiB Cluster/refill queues")

func BenchmarkCluster(b *testing.B) {
	b.Run("fan-in", func(b *testing.B) {
		c := rig.StartCluster(b, "")
		leader := c.Leader()
		followers := c.Others(leader)
		compare(b, fanIn, onMembers(c, "Holdfast, on the leader", leader, leader), onMembers(c, "Holdfast, on the followers", followers[0], followers[1]),
			natsCluster(b), mosquitto(b))
	})
	b.Run("idle-connections", func(b *testing.B) {
		follower := rig.StartCluster(b, "").Follower()
		idleConnections(b, 2000, broker("a follower", follower.Address, follower.PID()))
	})
	b.Run("failover", failover)
	b.Run("refill", refill)
}

func onMembers(c *rig.Cluster, name string, publishTo, subscribeOn *rig.Member) *peer {
	p := broker(name, publishTo.Address, c.Leader().PID())
	p.subscribeOn = subscribeOn.Address
	for _, m := range c.Others(c.Leader()) {
		p.otherPIDs = append(p.otherPIDs, m.PID())
	}
	return p
}

func natsCluster(b *testing.B) *peer {
	var ports, routes []string
	for range 3 {
		ports = append(ports, testenv.FreeAddress(b))
		routes = append(routes, fmt.Sprintf("%q", "nats://"+ports[len(ports)-1]))
	}
	var p *peer
	for i, port := range ports {
		dir, address := b.TempDir(), testenv.FreeAddress(b)
		config := filepath.Join(dir, "nats.conf")
		testenv.WriteFile(b, config, fmt.Sprintf("server_name: n%d\nlisten: %s\njetstream {store_dir: %q}\ncluster {name: bench, listen: %s, routes: [%s]}\n"+
			"mqtt {listen: %s, max_ack_pending: 16384, stream_replicas: 3}\n", i, testenv.FreeAddress(b), dir, port, strings.Join(routes, ", "), address))
		var output testenv.Output
		output.ShowOnFailure(b, "nats-server")
		server := testenv.Start(b, exec.Command(testenv.Program(b, "nats-server"), "-c", config), &output)
		if p == nil {
			p = broker("NATS JetStream, 3 nodes", address, server.PID())
			p.version = mqtt.V311
		} else {
			p.otherPIDs = append(p.otherPIDs, server.PID())
		}
	}
	testenv.Eventually(b, "NATS to make its streams", func() bool {
		_, err := fanIn.drive(p, 10*time.Millisecond)
		return err == nil
	})
	return p
}

// failover measures from the fault until a client of a surviving member, which connects again at once, has a new message acknowledged.
func failover(b *testing.B) {
	c := rig.StartCluster(b, "")
	fmt.Printf("\n%s\n", b.Name())
	table := cli.NewTable(os.Stdout, "  the leader", "median", "longest")
	for _, fault := range []struct {
		name         string
		strike, mend func(*rig.Member)
	}{
		{"is killed", (*rig.Member).Kill, (*rig.Member).Launch},
		{"freezes", func(m *rig.Member) { m.Signal(syscall.SIGSTOP) }, func(m *rig.Member) { m.Signal(syscall.SIGCONT) }},
		{"stops cleanly", func(m *rig.Member) { m.Signal(syscall.SIGTERM) }, func(m *rig.Member) { m.Wait(); m.Launch() }},
		{"transfers", func(m *rig.Member) { m.MustRun("cluster", "transfer") }, func(*rig.Member) {}},
	} {
		var gaps []time.Duration
		for range *rounds {
			leader := c.WaitWhole()
			address := c.Others(leader)[0].Address
			before, err := dial(address, mqtt.V5, "device", true)
			if err != nil {
				b.Fatal(err)
			}
			began := time.Now()
			fault.strike(leader)
			for before.publishOne() == nil { // until the fault has ended the connection
			}
			before.close()
			testenv.Eventually(b, "an acknowledgement", func() bool {
				after, err := dial(address, mqtt.V5, "device", true)
				if err == nil {
					defer after.close()
					err = after.publishOne()
				}
				return err == nil
			})
			gaps = append(gaps, time.Since(began).Round(time.Millisecond))
			fault.mend(leader)
		}
		table.Row("  "+fault.name, median(gaps).String(), slices.Max(gaps).String())
	}
	_ = table.Flush()
	b.ReportMetric(0, "ns/op")
}

func (c *client) publishOne() error {
	publish := mqtt.Publish{Topic: "state", QoS: 1, PacketID: 1, Retain: true, Payload: []byte("on")}
	frame, err := c.ask(publish.Append(nil, c.decoder.Version))
	if err == nil && frame.Type != mqtt.PUBACK {
		err = fmt.Errorf("got %s", frame.Type)
	}
	return err
}

// refill queues a backlog, wipes a follower, and lets it catch up under traffic. It then leads, and delivers the backlog.
func refill(b *testing.B) {
	c := rig.StartCluster(b, fmt.Sprintf("broker: {max_offline_messages: %d, max_queued_messages: %[1]d}", *backlog))
	leader := c.Leader()
	rig.Connect(b, leader.Address, rig.ClientOptions{ID: "reader", Persistent: true}).Subscribe("backlog", 1).Close()
	must := func(err error) {
		if b.Helper(); err != nil {
			b.Fatal(err)
		}
	}
	writer, err := dial(leader.Address, mqtt.V5, "writer", false)
	must(err)
	publish := mqtt.Publish{Topic: "backlog", QoS: 1, Payload: make([]byte, 1024)}
	var out []byte
	for sent, acked := 0, 0; acked < *backlog; {
		for out = out[:0]; sent < min(*backlog, acked+2048); sent++ {
			publish.PacketID = uint16(sent%65535) + 1
			out = publish.Append(out, mqtt.V5)
		}
		must(writer.conn.SetDeadline(time.Now().Add(testenv.Patience)))
		_, err = writer.conn.Write(out)
		must(err)
		count, err := writer.readAcks()
		must(err)
		acked += count
	}
	writer.close()

	wiped := c.Others(c.WaitWhole())[0]
	peaks := []int{memoryKiB(b, wiped.PID(), "VmHWM")}
	wiped.Kill()
	wiped.Wipe()
	live := rig.StartCollector(b, leader.Address, "live", "live")
	stream := rig.StartStream(b, leader.Address, "live", time.Millisecond)
	began := time.Now()
	wiped.Launch()
	wiped.MustRun("cluster", "status", "--wait")
	c.WaitWhole()
	b.ReportMetric(time.Since(began).Seconds(), "refill-s")
	b.ReportMetric(float64(stream.Acked())/time.Since(began).Seconds(), "live-messages/s")
	live.ExpectAll(stream.Stop())
	live.Offline()

	wiped.MustRun("cluster", "transfer", wiped.ID)
	reader, err := dial(wiped.Address, mqtt.V5, "reader", true)
	must(err)
	for received := 0; received < *backlog; {
		must(reader.conn.SetDeadline(time.Now().Add(testenv.Patience)))
		must(reader.reader.Fill())
		out = out[:0]
		for frame, ok := reader.reader.Next(); ok; frame, ok = reader.reader.Next() {
			must(reader.decoder.Publish(frame, &publish))
			out, received = mqtt.Ack{Type: mqtt.PUBACK, PacketID: publish.PacketID}.Append(out, mqtt.V5), received+1
		}
		_, err = reader.conn.Write(out)
		must(err)
	}
	reader.close()
	for _, m := range c.Members {
		peaks = append(peaks, memoryKiB(b, m.PID(), "VmHWM"))
	}
	b.ReportMetric(float64(memoryKiB(b, wiped.PID(), "VmHWM"))/1024, "refilled-peak-MiB")
	b.ReportMetric(float64(slices.Max(peaks))/1024, "highest-peak-MiB")
	b.ReportMetric(0, "ns/op")
}
