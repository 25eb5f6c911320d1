package rig

import (
	"context"
	"errors"
	"net"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

// qos2Window is below every test broker's limit.
const qos2Window = 200

// resumingClient keeps a persistent MQTT 5 session, on whichever of its addresses answers.
// Unlike Client it keeps its own half of QoS 2 from one connection to the next.
type resumingClient struct {
	id        string
	addresses []string
	attempts  int
}

// serve makes one connection. After each read, and every few milliseconds, next may add to what is written.
func (c *resumingClient) serve(ctx context.Context, first []byte, onFrame func(mqtt.Decoder, mqtt.Frame, []byte) []byte, next func([]byte) []byte) {
	c.attempts++
	conn, err := net.Dial("tcp", c.addresses[c.attempts%len(c.addresses)])
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	connect := mqtt.Connect{Version: mqtt.V5, ClientID: c.id}
	connect.Properties.SessionExpirySeconds = new(uint32(86400))
	reader, decoder := mqtt.NewReader(conn, 0), mqtt.Decoder{Version: mqtt.V5, FromServer: true}
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	_, _ = conn.Write(connect.Append(nil))
	frame, err := reader.ReadFrame()
	if err != nil {
		return
	}
	if connack, err := decoder.Connack(frame); err != nil || connack.Reason.Failed() {
		return
	}
	for out := first; ; out = out[:0] {
		for frame, ok := reader.Next(); ok; frame, ok = reader.Next() {
			out = onFrame(decoder, frame, out)
		}
		_ = conn.SetWriteDeadline(time.Now().Add(10 * time.Second))
		if out = next(out); len(out) > 0 {
			if _, err := conn.Write(out); err != nil {
				return
			}
		}
		_ = conn.SetReadDeadline(time.Now().Add(5 * time.Millisecond))
		if err := reader.Fill(); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
}

// QoS2Stream publishes the payloads 0, 1, 2 and so on exactly once, as far as it is allowed.
type QoS2Stream struct {
	t       testing.TB
	topic   string
	allowed atomic.Int64
	// The numbers below completed have had PUBCOMP, those below received PUBREC, and those below sent have been sent.
	completed, received, sent int
}

// StartQoS2Stream connects, and publishes nothing yet.
func StartQoS2Stream(t testing.TB, topic string, addresses ...string) *QoS2Stream {
	s, client := &QoS2Stream{t: t, topic: topic}, resumingClient{id: "stream " + topic, addresses: addresses}
	background(t, func(ctx context.Context) {
		var resent []byte
		for number := s.completed; number < s.received; number++ {
			resent = mqtt.Ack{Type: mqtt.PUBREL, PacketID: packetIDOf(number)}.Append(resent, mqtt.V5)
		}
		for number := s.received; number < s.sent; number++ {
			resent = s.appendPublish(resent, number, true)
		}
		client.serve(ctx, resent, s.onFrame, s.appendNew)
	})
	return s
}

// Allow lets the stream go on until it has published this many.
func (s *QoS2Stream) Allow(count int) { s.allowed.Store(int64(count)) }

func packetIDOf(number int) uint16 { return uint16(number%65535) + 1 }

func (s *QoS2Stream) appendPublish(out []byte, number int, dup bool) []byte {
	p := mqtt.Publish{Topic: s.topic, QoS: 2, PacketID: packetIDOf(number), Dup: dup, Payload: strconv.AppendInt(nil, int64(number), 10)}
	return p.Append(out, mqtt.V5)
}

func (s *QoS2Stream) appendNew(out []byte) []byte {
	for ; s.sent < min(int(s.allowed.Load()), s.completed+qos2Window); s.sent++ {
		out = s.appendPublish(out, s.sent, false)
	}
	return out
}

func (s *QoS2Stream) onFrame(decoder mqtt.Decoder, frame mqtt.Frame, out []byte) []byte {
	if frame.Type == mqtt.DISCONNECT {
		return out
	}
	switch ack, err := decoder.Ack(frame); {
	case err == nil && ack.Type == mqtt.PUBCOMP && ack.PacketID == packetIDOf(s.completed):
		s.completed++
	case err == nil && ack.Type == mqtt.PUBREC && ack.PacketID == packetIDOf(s.received) && !ack.Reason.Failed():
		s.received++
		return mqtt.Ack{Type: mqtt.PUBREL, PacketID: ack.PacketID}.Append(out, mqtt.V5)
	default:
		s.t.Errorf("the stream on %s got %+v, %v", s.topic, ack, err)
	}
	return out
}

// QoS2Collector is a persistent QoS 2 subscriber. It fails the test unless it gets 0, 1, 2 and so on, once each.
type QoS2Collector struct {
	t     testing.TB
	topic string
	count atomic.Int64
	// unreleased holds the packet IDs that await PUBREL.
	unreleased map[uint16]bool
	complain   sync.Once
}

// StartQoS2Collector returns once the subscription is granted.
func StartQoS2Collector(t testing.TB, topic string, addresses ...string) *QoS2Collector {
	t.Helper()
	c, client := &QoS2Collector{t: t, topic: topic, unreleased: map[uint16]bool{}}, resumingClient{id: "collector " + topic, addresses: addresses}
	Connect(t, addresses[0], ClientOptions{ID: client.id, Persistent: true}).Subscribe(topic, 2).Close()
	background(t, func(ctx context.Context) { client.serve(ctx, nil, c.onFrame, func(out []byte) []byte { return out }) })
	return c
}

func (c *QoS2Collector) onFrame(decoder mqtt.Decoder, frame mqtt.Frame, out []byte) []byte {
	if frame.Type == mqtt.PUBREL {
		release, _ := decoder.Ack(frame)
		delete(c.unreleased, release.PacketID)
		return mqtt.Ack{Type: mqtt.PUBCOMP, PacketID: release.PacketID}.Append(out, mqtt.V5)
	} else if frame.Type != mqtt.PUBLISH {
		return out
	}
	var p mqtt.Publish
	if err := decoder.Publish(frame, &p); !c.unreleased[p.PacketID] {
		c.unreleased[p.PacketID] = true
		if due := strconv.FormatInt(c.count.Add(1)-1, 10); err != nil || p.QoS != 2 || string(p.Payload) != due {
			c.complain.Do(func() {
				c.t.Errorf("%s brought %q at QoS %d where %s was due (%v)", c.topic, p.Payload, p.QoS, due, err)
			})
		}
	}
	return mqtt.Ack{Type: mqtt.PUBREC, PacketID: p.PacketID}.Append(out, mqtt.V5)
}

// Count is the number of messages so far.
func (c *QoS2Collector) Count() int { return int(c.count.Load()) }

// Wait waits for at least this many messages.
func (c *QoS2Collector) Wait(count int) {
	c.t.Helper()
	testenv.Eventually(c.t, strconv.Itoa(count)+" messages on "+c.topic, func() bool { return c.Count() >= count || c.t.Failed() })
	if c.t.Failed() {
		c.t.FailNow()
	}
}
