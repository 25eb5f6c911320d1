package outbox_test

import (
	"bufio"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

// These clients pipeline, for tests with more messages than Paho moves in good time.

var fromServer = mqtt.Decoder{Version: mqtt.V5, FromServer: true}

func dialBulk(t *testing.T, address string) (net.Conn, *mqtt.Reader) {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(3 * testenv.Patience))
	reader := mqtt.NewReader(conn, 0)
	_, _ = conn.Write((&mqtt.Connect{Version: mqtt.V5, CleanStart: true}).Append(nil))
	if frame, err := reader.ReadFrame(); err != nil || frame.Type != mqtt.CONNACK {
		t.Fatalf("connect to %s: %v", address, err)
	}
	return conn, reader
}

// publishNumbers publishes 0 up to count at QoS 1, and returns once all are acknowledged.
func publishNumbers(t *testing.T, address, topic string, count int) {
	t.Helper()
	const window = 500
	conn, reader := dialBulk(t, address)
	for first := 0; first < count; first += window {
		var packets []byte
		batch := min(window, count-first)
		for i := range batch {
			publish := mqtt.Publish{Topic: topic, QoS: 1, PacketID: uint16(i + 1), Payload: []byte(strconv.Itoa(first + i))}
			packets = publish.Append(packets, mqtt.V5)
		}
		_, _ = conn.Write(packets)
		for range batch {
			frame, err := reader.ReadFrame()
			if err != nil {
				t.Fatalf("publish from %d: %v", first, err)
			}
			if ack, err := fromServer.Ack(frame); err != nil || ack.Reason.Failed() {
				t.Fatalf("publish from %d: %+v, %v", first, ack, err)
			}
		}
	}
}

// counter is a subscriber that insists on the first copies of 0, 1, 2 and so on in order.
type counter struct {
	t     *testing.T
	next  atomic.Int64
	fault atomic.Pointer[error]
}

func startCounter(t *testing.T, address, filter string) *counter {
	t.Helper()
	conn, reader := dialBulk(t, address)
	subscribe := mqtt.Subscribe{PacketID: 1, Subscriptions: []mqtt.Subscription{{Filter: filter, QoS: 1}}}
	_, _ = conn.Write(subscribe.Append(nil, mqtt.V5))
	if frame, err := reader.ReadFrame(); err != nil || frame.Type != mqtt.SUBACK {
		t.Fatalf("subscribe to %s: %v", filter, err)
	}
	c := &counter{t: t}
	var running sync.WaitGroup
	running.Go(func() {
		err := c.read(reader, bufio.NewWriter(conn))
		c.fault.Store(&err)
	})
	t.Cleanup(func() {
		_ = conn.Close()
		running.Wait()
	})
	return c
}

func (c *counter) read(reader *mqtt.Reader, acks *bufio.Writer) error {
	var publish mqtt.Publish
	for {
		if err := reader.Fill(); err != nil {
			return err
		}
		for frame, ok := reader.Next(); ok; frame, ok = reader.Next() {
			if err := fromServer.Publish(frame, &publish); err != nil {
				return err
			}
			number, err := strconv.ParseInt(string(publish.Payload), 10, 64)
			if err != nil || number > c.next.Load() {
				return fmt.Errorf("got %q where %d was due", publish.Payload, c.next.Load())
			}
			c.next.CompareAndSwap(number, number+1)
			_, _ = acks.Write(mqtt.Ack{Type: mqtt.PUBACK, PacketID: publish.PacketID}.Append(nil, mqtt.V5))
		}
		_ = acks.Flush()
	}
}

func (c *counter) count() int { return int(c.next.Load()) }

func (c *counter) waitFor(count int) {
	c.t.Helper()
	testenv.Eventually(c.t, fmt.Sprint(count, " numbered messages"), func() bool {
		c.t.Helper()
		if fault := c.fault.Load(); fault != nil {
			c.t.Fatal(*fault)
		}
		return c.count() >= count
	})
}
