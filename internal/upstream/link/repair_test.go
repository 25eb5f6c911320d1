package link

import (
	"errors"
	"testing"

	"holdfast/internal/mqtt"
	"holdfast/internal/upstream/transport"
	"holdfast/outbox"
)

func TestSlipsInAConnackAreOverlooked(t *testing.T) {
	t.Parallel()
	for name, connack := range map[string]string{
		"header flags":      "\x22\x03\x00\x00\x00",
		"reserved flags":    "\x20\x03\x80\x00\x00",
		"Maximum QoS 2":     "\x20\x05\x00\x00\x02\x24\x02",
		"Receive Maximum 0": "\x20\x06\x00\x00\x03\x21\x00\x00",
	} {
		url, accepted := listenScript(t, []byte(connack))
		if g := dial(t, Options{URL: url}).Granted(); g.MaxQoS != 2 || g.ReceiveMaximum != maxWindow || g.SessionPresent {
			t.Errorf("%s: granted %+v", name, g)
		}
		receive(t, accepted)
	}
}

// ThingsBoard reports a session even then.
func TestRefusalWithSessionPresentIsAWrongPassword(t *testing.T) {
	eachVersion(t, func(t *testing.T, v mqtt.Version) {
		url, accepted := listenScript(t, []byte(map[mqtt.Version]string{mqtt.V5: "\x20\x03\x01\x86\x00", mqtt.V311: "\x20\x02\x01\x04"}[v]))
		_, err := Dial(t.Context(), Options{URL: url, Version: v, ClientID: "edge"})
		if refusal, ok := errors.AsType[*BrokerError](err); !ok || refusal.Reason != mqtt.BadUsernameOrPassword || !transport.IsRefusedLogin(err) {
			t.Errorf("got %v", err)
		}
		receive(t, accepted)
	})
}

func TestSlipsInAnswersAreOverlooked(t *testing.T) {
	t.Parallel()
	// Each answers packet ID 1.
	for name, c := range map[string]struct {
		version mqtt.Version
		answer  string
		want    mqtt.Reason
	}{
		"SUBACK 0x92":             {mqtt.V311, "\x92\x03\x00\x01\x01", mqtt.GrantedQoS1},
		"SUBACK with two codes":   {mqtt.V311, "\x90\x04\x00\x01\x01\x80", mqtt.GrantedQoS1},
		"SUBACK with no code":     {mqtt.V311, "\x90\x02\x00\x01", mqtt.UnspecifiedError},
		"SUBACK's text not UTF-8": {mqtt.V5, "\x90\x08\x00\x01\x04\x1f\x00\x01\xff\x87", mqtt.NotAuthorized},
		"UNSUBACK with a code":    {mqtt.V311, "\xb2\x03\x00\x01\x00", mqtt.Success},
		"PUBACK 0x42, too long":   {mqtt.V311, "\x42\x04\x00\x01\x87\x00", mqtt.Success},
		"PUBACK, padded length":   {mqtt.V5, "\x40\x82\x00\x00\x01", mqtt.Success},
		"PUBACK, wrong property":  {mqtt.V5, "\x40\x06\x00\x01\x87\x02\x01\x01", mqtt.NotAuthorized},
	} {
		conn, broker := scripted(t, Options{Version: c.version}, mqtt.Properties{})
		got := make(chan mqtt.Reason, 1)
		go func() {
			var reason mqtt.Reason
			switch mqtt.Type(c.answer[0] >> 4) {
			case mqtt.SUBACK:
				reason, _ = conn.Subscribe(t.Context(), Subscription{Filter: "a", QoS: 1})
			case mqtt.UNSUBACK:
				reason, _ = conn.Unsubscribe(t.Context(), "a")
			default:
				_ = errors.Join(conn.Send(1, message("t", "", 1)), conn.Flush())
				if confirms := <-conn.Confirms(); len(confirms) != 1 || confirms[0].Outcome != outbox.Accepted {
					reason = mqtt.NotAuthorized
				}
			}
			got <- reason
		}()
		_, err := broker.reader.ReadFrame()
		must(t, err)
		_, _ = broker.Write([]byte(c.answer))
		if reason := receive(t, got); reason != c.want || conn.Err() != nil {
			t.Errorf("%s: got %s, %v", name, reason, conn.Err())
		}
	}
}

func TestFaultyPublishIsDeliveredAndCanBeAcknowledged(t *testing.T) {
	t.Parallel()
	c, broker := scripted(t, Options{}, mqtt.Properties{})
	const user = "\x26\x00\x01k\x00\x01v"
	for name, want := range map[string]struct {
		topic, properties, kept string
		malformed               bool
	}{
		"a wildcard":                   {"c/a+b", user, user, true},
		"a NUL":                        {"c/\x00", user, "", true},
		"an alias for the topic":       {"", "\x23\x00\x01", "", true},
		"a property that is not UTF-8": {"t", user + "\x03\x00\x01\xff", user, true},
		"an unknown property":          {"t", user + "\x7f", user, true},
		"an alias beside the topic":    {"t", "\x23\x00\x01", "", false},
		"Subscription Identifier 0":    {"t", "\x0b\x00", "", false},
	} {
		packet := mqtt.Publish{Topic: want.topic, Properties: []byte(want.properties), Payload: []byte(name), QoS: 1, PacketID: 7}
		broker.send(&packet)
		got := c.expect(name)
		if d := got[0]; d.Message.Topic != want.topic || string(d.Message.Properties) != want.kept || d.Malformed != want.malformed {
			t.Errorf("%s: got %+v", name, d)
		}
		must(t, c.Ack(acks(got)))
		broker.expectAck(mqtt.PUBACK, 7)
	}
	_, _ = broker.Write([]byte("\x38\x87\x00\x00\x01t\x00dup"))
	if c.expect("dup")[0].Malformed {
		t.Error("DUP at QoS 0 and a padded length made a message malformed")
	}
}

func FuzzRepair(f *testing.F) {
	f.Add([]byte("\x32\x0b\x00\x03a/+\x00\x01\x01\x7fhi\x92\x03\x00\x01\x01\x42\x03\x00\x01\x87\xe0\x02\x97\x05"), true)
	f.Fuzz(func(t *testing.T, stream []byte, v5 bool) {
		c := &Conn{options: Options{Version: mqtt.V311}, inbound: inbound{unreleased: map[uint16]bool{}}}
		if v5 {
			c.options.Version = mqtt.V5
		}
		c.decoder = mqtt.Decoder{Version: c.options.Version, FromServer: true, AllowInvalidUTF8: true}
		for {
			frame, ok, _ := mqtt.Cut(stream, mqtt.MaxPacketBytes)
			if !ok {
				return
			}
			stream = stream[frame.Size:]
			var b batch
			if c.decodeFrame(frame, &b) == nil && len(b.deliveries) == 1 && b.deliveries[0].Message.Size() > 2*frame.Size+128 {
				t.Fatalf("%+v grew out of %d bytes", b.deliveries[0], frame.Size)
			}
		}
	})
}
