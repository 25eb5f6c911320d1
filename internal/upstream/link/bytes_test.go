package link

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"holdfast/internal/mqtt"
)

// expectSilence shows that nothing has been written yet. It can only miss a fault, never invent one.
func (s *script) expectSilence() {
	s.t.Helper()
	must(s.t, s.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if frame, err := s.reader.ReadFrame(); !errors.Is(err, os.ErrDeadlineExceeded) {
		s.t.Fatalf("got %s, %v", frame.Type, err)
	}
	must(s.t, s.SetReadDeadline(time.Now().Add(time.Minute)))
}

func TestLingerEnds(t *testing.T) {
	t.Parallel()
	send := func(c *client, payload string) { must(t, errors.Join(c.Send(1, message("t", payload, 1)), c.Flush())) }
	for name, end := range map[string]func(*client, *script){
		"when the sender has to wait": func(c *client, _ *script) { must(t, c.FlushNow()) },
		"at a stop":                   func(c *client, _ *script) { c.StopLingering() },
		"with a full write":           func(c *client, _ *script) { send(c, strings.Repeat("x", writeBytes)) },
		"at half of our Receive Maximum": func(c *client, broker *script) {
			broker.send(&mqtt.Publish{Topic: "t", QoS: 1, PacketID: 2})
			must(t, c.Ack(acks(c.take(1))))
		},
	} {
		c, broker := scripted(t, Options{Linger: time.Hour, ReceiveMaximum: 4}, mqtt.Properties{})
		broker.send(&mqtt.Publish{Topic: "t", QoS: 1, PacketID: 1})
		must(t, c.Ack(acks(c.take(1))))
		send(c, name)
		broker.expectSilence()
		end(c, broker)
		broker.expectAck(mqtt.PUBACK, 1)
		broker.expectPublish()
	}
}

func TestLingerIsNotRenewedByLaterMessages(t *testing.T) {
	t.Parallel()
	c, broker := scripted(t, Options{Linger: 100 * time.Millisecond}, mqtt.Properties{})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			_ = errors.Join(c.Send(0, message("t", "", 0)), c.Flush())
		}
	}()
	broker.expectPublish()
}

// A 3.1.1 broker stops at a window that it does not announce. The script gives up long before the linger.
func TestBurstOfAcknowledgementsDoesNotWaitOutTheLinger(t *testing.T) {
	t.Parallel()
	c, broker := scripted(t, Options{Version: mqtt.V311, Linger: 20 * time.Second}, mqtt.Properties{})
	for id := range uint16(20) {
		broker.send(&mqtt.Publish{Topic: "t", QoS: 1, PacketID: id + 1})
	}
	must(t, errors.Join(c.Ack(acks(c.take(20))), broker.SetReadDeadline(time.Now().Add(15*time.Second))))
	broker.expectAck(mqtt.PUBACK, 1)
}

func TestAliasesStayWithinWhatIsGranted(t *testing.T) {
	t.Parallel()
	c, broker := scripted(t, Options{}, mqtt.Properties{TopicAliasMaximum: 2, MaximumPacketBytes: 64})
	for i, step := range []struct {
		topic, payload, sent string
		alias                uint16
	}{
		{"at/limit", strings.Repeat("x", 51), "at/limit", 0},
		{"first", "", "first", 1}, {"a", "", "a", 0}, {"second", "", "second", 2}, {"third", "", "third", 0},
		{"first", "", "", 1}, {"third", "", "third", 0}, {"second", "", "", 2},
	} {
		must(t, errors.Join(c.Send(0, message(step.topic, step.payload, 0)), c.Flush()))
		if p := broker.expectPublish(); p.Topic != step.sent || p.TopicAlias != step.alias {
			t.Errorf("step %d: sent %q with alias %d", i, p.Topic, p.TopicAlias)
		}
	}
}
