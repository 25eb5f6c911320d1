// Package limits_test holds the built binary to max_memory and the open-file limit, and
// watches what a bystander notices of other clients' large requests.
package limits_test

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

// client is a bare MQTT 5 connection, which can do what a library would not: stop reading, or stop half-way.
type client struct {
	testing.TB
	conn    net.Conn
	reader  *mqtt.Reader
	connack mqtt.Connack
}

var decoder = mqtt.Decoder{Version: mqtt.V5, FromServer: true}

const persistent, clean = true, false

// dial returns an error only if no CONNACK came.
func dial(t testing.TB, node *rig.Node, id string, lasting bool) (*client, error) {
	conn, err := net.Dial("tcp", node.Address)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { conn.Close() })
	c := &client{TB: t, conn: conn, reader: mqtt.NewReader(conn, 0)}
	connect := mqtt.Connect{Version: mqtt.V5, ClientID: id, CleanStart: !lasting}
	if lasting {
		connect.Properties.SessionExpirySeconds = new(uint32(3600))
	}
	frame, err := c.ask(connect.Append(nil))
	if err == nil {
		c.connack, err = decoder.Connack(frame)
	}
	return c, err
}

func connect(t testing.TB, node *rig.Node, id string, lasting bool) *client {
	t.Helper()
	c, err := dial(t, node, id, lasting)
	if err != nil {
		t.Fatalf("connect %s: %v", id, err)
	} else if c.connack.Reason.Failed() {
		t.Fatalf("connect %s: %s", id, c.connack.Properties.ReasonString)
	}
	return c
}

// ok reports a failure without ending the goroutine, which need not be the test's.
func (c *client) ok(err error) bool {
	c.Helper()
	if err != nil {
		c.Error(err)
	}
	return err == nil
}

func (c *client) renewDeadline() { _ = c.conn.SetDeadline(time.Now().Add(testenv.Patience)) }

func (c *client) ask(parts ...[]byte) (mqtt.Frame, error) {
	c.renewDeadline()
	if _, err := (*net.Buffers)(&parts).WriteTo(c.conn); err != nil {
		return mqtt.Frame{}, err
	}
	return c.reader.ReadFrame()
}

func (c *client) subscribe(qos byte, filters ...string) *client {
	c.Helper()
	packet := mqtt.Subscribe{PacketID: 1}
	for _, filter := range filters {
		packet.Subscriptions = append(packet.Subscriptions, mqtt.Subscription{Filter: filter, QoS: qos})
	}
	frame, err := c.ask(packet.Append(nil, mqtt.V5))
	if c.ok(err) && frame.Type != mqtt.SUBACK {
		c.Errorf("got %v, want SUBACK", frame.Type)
	}
	return c
}

// publish sends one message at QoS 1, and returns the broker's answer.
func (c *client) publish(topic string, payload []byte) (mqtt.Reason, error) {
	p := mqtt.Publish{Topic: topic, Payload: payload, QoS: 1, PacketID: 1}
	frame, err := c.ask(p.AppendHeader(nil, mqtt.V5), payload)
	if err != nil {
		return 0, err
	}
	ack, err := decoder.Ack(frame)
	return ack.Reason, err
}

// flood publishes at QoS 1 in bursts, and counts the refusals.
func (c *client) flood(count int, message func(n int) mqtt.Publish) (refused int) {
	var packets []byte
	for sent := 0; sent < count; {
		burst := 0
		for packets = packets[:0]; sent < count && burst < 1000 && len(packets) < 256<<10; sent, burst = sent+1, burst+1 {
			p := message(sent)
			p.QoS, p.PacketID = 1, uint16(burst+1)
			packets = p.Append(packets, mqtt.V5)
		}
		c.renewDeadline()
		_, err := c.conn.Write(packets)
		for ; err == nil && burst > 0; burst-- {
			var frame mqtt.Frame
			if frame, err = c.reader.ReadFrame(); err == nil {
				if ack, _ := decoder.Ack(frame); ack.Reason.Failed() {
					refused++
				}
			}
		}
		if !c.ok(err) {
			break
		}
	}
	return refused
}

// receive acknowledges messages until see returns false.
func (c *client) receive(see func(*mqtt.Publish) bool) {
	var acks []byte
	c.renewDeadline()
	for more := true; more && c.ok(c.reader.Fill()); acks = acks[:0] {
		for more {
			frame, ok := c.reader.Next()
			var p mqtt.Publish
			if !ok {
				break
			} else if !c.ok(decoder.Publish(frame, &p)) {
				return
			}
			if more = see(&p); p.QoS > 0 {
				acks = mqtt.Ack{Type: mqtt.PUBACK, PacketID: p.PacketID}.Append(acks, mqtt.V5)
			}
		}
		c.renewDeadline()
		_, err := c.conn.Write(acks)
		c.ok(err)
	}
}

// watch has a bystander send itself one message at a time, until stop returns its longest wait for one.
func watch(t testing.TB, node *rig.Node) (stop func() time.Duration) {
	from, to := connect(t, node, "bystander", clean), connect(t, node, "listener", clean).subscribe(1, "$bystander")
	done := make(chan struct{})
	var worst time.Duration
	var running sync.WaitGroup
	running.Go(func() {
		for {
			began := time.Now()
			if reason, err := from.publish("$bystander", []byte("x")); err != nil || reason != mqtt.Success {
				t.Errorf("the bystander got %v, %v", reason, err)
				return
			}
			to.receive(func(*mqtt.Publish) bool { return false })
			worst = max(worst, time.Since(began))
			select {
			case <-done:
				return
			case <-time.After(time.Millisecond):
			}
		}
	})
	stop = sync.OnceValue(func() time.Duration {
		close(done)
		running.Wait()
		return worst
	})
	t.Cleanup(func() { stop() })
	return stop
}

// peakMiB is the most resident memory that the node's process has had.
func peakMiB(t testing.TB, node *rig.Node) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", node.PID()))
	if err != nil {
		t.Skip("needs Linux's /proc")
	}
	kib, _ := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	return kib / 1024
}

// expectBounded holds the process to what the manual promises.
func expectBounded(t testing.TB, node *rig.Node, maxMemoryMiB float64) {
	t.Helper()
	// The race detector's shadow memory is not ours to bound.
	if peak, bound := peakMiB(t, node), 1.5*maxMemoryMiB+50; peak > bound && os.Getenv("E2E_RACE") != "1" {
		t.Errorf("the process reached %.0f MiB, and the bound is %.0f", peak, bound)
	}
}
