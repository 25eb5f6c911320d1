package link

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/outbox"
)

func TestConnectAdvertisesNoPacketLimit(t *testing.T) {
	t.Parallel()
	c, broker := scripted(t, Options{SessionExpiry: 168 * time.Hour, ReceiveMaximum: 9, MaxReceiveBytes: 99, MaxSendBytes: 99},
		mqtt.Properties{SessionExpirySeconds: new(uint32(86400))})
	if sent := broker.connect.Properties; sent.MaximumPacketBytes != 0 || sent.ReceiveMaximum != 9 || *sent.SessionExpirySeconds != 168*3600 {
		t.Errorf("sent %+v", sent)
	}
	if g := c.Granted(); g.SessionExpiry != 24*time.Hour || g.MaxPacketBytes != 99 {
		t.Errorf("granted %+v", g)
	}
}

func TestBadConnackFailsTheDial(t *testing.T) {
	t.Parallel()
	for connack, want := range map[string]string{
		"":                                  "no answer within",
		"\x20\xff\xff\xff\x7f":              "too large",
		"\x20\x02\x00\x01":                  "unsupported protocol version",
		"\x20\x03\x01\x00\x00":              "after a clean start",
		"\x20\x07\x00\x00\x04\x15\x00\x01m": "authentication method",
		"\xd0\x00":                          "before CONNACK",
	} {
		o := Options{CleanStart: true}
		if connack == "" {
			o.Timeout = 500 * time.Millisecond
		}
		url, accepted := listenScript(t, []byte(connack))
		o.URL = url
		if _, err := Dial(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", connack, err, want)
		}
		receive(t, accepted)
	}
}

func TestFiltersThatTheConnackRulesOutAreNeverSent(t *testing.T) {
	t.Parallel()
	c, broker := scripted(t, Options{}, mqtt.Properties{NoSharedSubscriptions: true, NoWildcards: true, NoSubscriptionIDs: true})
	codes := make(chan mqtt.Reason, 3)
	go func() {
		for _, filter := range []string{"$share/g/a", "a/#", "a"} {
			code, _ := c.Subscribe(t.Context(), Subscription{Filter: filter, ID: 1})
			codes <- code
		}
	}()
	request, err := broker.decoder.Subscribe(broker.expect(mqtt.SUBSCRIBE))
	if err != nil || request.Subscriptions[0].Filter != "a" || request.Properties.SubscriptionID != 0 {
		t.Fatalf("got %+v, %v", request, err)
	}
	broker.send(&mqtt.Suback{Type: mqtt.SUBACK, PacketID: request.PacketID, Reasons: []mqtt.Reason{mqtt.NotAuthorized}})
	for _, want := range []mqtt.Reason{mqtt.SharedSubscriptionsNotSupported, mqtt.WildcardSubscriptionsNotSupported, mqtt.NotAuthorized} {
		if got := receive(t, codes); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestEverySubscriptionIdentifierArrives(t *testing.T) {
	t.Parallel()
	c, broker := scripted(t, Options{}, mqtt.Properties{})
	broker.send(&mqtt.Publish{Topic: "t", SubscriptionIDs: []uint32{1, 2, 3}}, &mqtt.Publish{Topic: "t", SubscriptionIDs: []uint32{4}})
	if got := c.take(2); !slices.Equal(got[0].SubscriptionIDs, []uint32{1, 2, 3}) || !slices.Equal(got[1].SubscriptionIDs, []uint32{4}) {
		t.Errorf("got %+v", got)
	}
}

func TestQoS2Inbound(t *testing.T) {
	eachVersion(t, func(t *testing.T, v mqtt.Version) {
		c, broker := scripted(t, Options{Version: v}, mqtt.Properties{})
		publish := func(payload string, dup bool) packet {
			return &mqtt.Publish{Topic: "t", Payload: []byte(payload), QoS: 2, PacketID: 5, Dup: dup}
		}
		broker.send(publish("once", false), publish("once", true), mqtt.Ack{Type: mqtt.PUBREL, PacketID: 9})
		broker.expectAck(mqtt.PUBCOMP, 9) // from an earlier connection; and no PUBREC yet
		must(t, c.Ack(acks(c.expect("once"))))
		broker.expectAck(mqtt.PUBREC, 5)
		broker.send(publish("once", true), mqtt.Ack{Type: mqtt.PUBREL, PacketID: 5}, publish("next", true))
		broker.expectAck(mqtt.PUBREC, 5)
		broker.expectAck(mqtt.PUBCOMP, 5)
		c.expect("next")
	})
}

func TestPacketIDsWrapAroundAnUnansweredPublish(t *testing.T) {
	t.Parallel()
	const total = math.MaxUint16 + 1000
	c, broker := scripted(t, Options{}, mqtt.Properties{})
	go func() {
		for token := range uint64(total) {
			_ = c.Send(token, message("t", strconv.FormatUint(token, 10), 1))
		}
		_ = c.Flush()
	}()
	withheld := broker.expectPublish().PacketID
	var answers []byte
	for token := 1; token < total; token++ {
		p := broker.expectPublish()
		if p.PacketID == withheld {
			t.Fatalf("message %s reuses an open packet ID", p.Payload)
		}
		if answers = (mqtt.Ack{Type: mqtt.PUBACK, PacketID: p.PacketID}).Append(answers, mqtt.V5); token%500 == 0 || token == total-1 {
			_, err := broker.Write(answers)
			must(t, err)
			answers = nil
		}
	}
	broker.send(mqtt.Ack{Type: mqtt.PUBACK, PacketID: withheld})
	for i, confirm := range c.takeConfirms(total) { // nobody took them until now, and the reader went on
		if confirm != (outbox.Confirm{Token: uint64(i+1) % total}) {
			t.Fatalf("confirm %d is %+v", i, confirm)
		}
	}
}

func TestPubackReasons(t *testing.T) {
	t.Parallel()
	c, broker := scripted(t, Options{}, mqtt.Properties{})
	for reason, want := range map[mqtt.Reason]outbox.Outcome{
		mqtt.NoMatchingSubscribers: outbox.Accepted, mqtt.QuotaExceeded: outbox.Retry, mqtt.UnspecifiedError: outbox.Failed,
		mqtt.NotAuthorized: outbox.Refused, mqtt.PacketTooLarge: outbox.Refused,
	} {
		must(t, errors.Join(c.Send(1, message("t", "", 1)), c.Flush()))
		ack := mqtt.Ack{Type: mqtt.PUBACK, PacketID: broker.expectPublish().PacketID, Reason: reason, ReasonString: "because"}
		broker.send(ack, ack)
		if got := c.takeConfirms(1); len(got) != 1 || got[0].Outcome != want || reason.Failed() != strings.Contains(got[0].Reason, "because") {
			t.Errorf("%s: got %+v", reason, got)
		}
	}
}

func TestPublishSharesTheWindow(t *testing.T) {
	t.Parallel()
	c, broker := scripted(t, Options{}, mqtt.Properties{ReceiveMaximum: 1})
	must(t, c.Send(1, message("t", "queued", 1)))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := c.Publish(ctx, message("t", "too many", 1)); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
	result := make(chan error, 1)
	go func() { result <- c.Publish(t.Context(), message("t", "marker", 1)) }()
	for _, want := range []string{"queued", "marker"} {
		p := broker.expectPublish()
		if string(p.Payload) != want {
			t.Fatalf("got %q, want %q", p.Payload, want)
		}
		broker.send(mqtt.Ack{Type: mqtt.PUBACK, PacketID: p.PacketID, Reason: mqtt.NotAuthorized})
	}
	if refusal, ok := errors.AsType[*BrokerError](receive(t, result)); !ok || refusal.Reason != mqtt.NotAuthorized {
		t.Errorf("got %v", refusal)
	}
}

func TestBrokersDisconnect(t *testing.T) {
	t.Parallel()
	for packet, want := range map[string]struct {
		reason               mqtt.Reason
		blameless, complains bool
	}{
		"\xe0\x00": {mqtt.Success, false, false}, "\xe0\x01\x8b": {mqtt.ServerShuttingDown, true, false},
		"\xe0\x01\x95": {mqtt.PacketTooLarge, false, false}, "\xe0\x01\x97": {mqtt.QuotaExceeded, false, true},
	} {
		c, broker := scripted(t, Options{}, mqtt.Properties{})
		must(t, c.Send(1, message("t", "", 1)))
		waiting := make(chan error, 1)
		go func() {
			_, err := c.Unsubscribe(t.Context(), "a")
			waiting <- err
		}()
		broker.expectPublish()
		broker.expect(mqtt.UNSUBSCRIBE)
		_, _ = broker.Write([]byte(packet))
		for _, err := range []error{c.ended(), receive(t, waiting)} {
			if got, ok := errors.AsType[*BrokerError](err); !ok || got.Reason != want.reason || c.Blameless() != want.blameless {
				t.Errorf("%q: got %v", packet, err)
			}
		}
		if confirms := <-c.Confirms(); len(confirms) > 0 || (c.Complaint() != "") != want.complains {
			t.Errorf("%q: confirms %+v, complaint %q", packet, confirms, c.Complaint())
		}
	}
}

func TestMalformedPacketEndsTheConnection(t *testing.T) {
	t.Parallel()
	for packet, want := range map[string]mqtt.Reason{
		"\x36\x06\x00\x01t\x00\x01\x00": mqtt.MalformedPacket,
		"\x32\x03\x00\x01t":             mqtt.MalformedPacket,
		"\x20\x02\x00\x00":              mqtt.ProtocolError,
	} {
		c, broker := scripted(t, Options{}, mqtt.Properties{})
		_, _ = broker.Write([]byte("\x30\x06\x00\x01t\x00ok" + packet))
		c.expect("ok")
		goodbye, err := broker.decoder.Disconnect(broker.expect(mqtt.DISCONNECT))
		if reason, _ := mqtt.ReasonOf(c.ended()); reason != want || goodbye.Reason != want || err != nil {
			t.Errorf("%q: ended with %v and sent %s", packet, c.Err(), goodbye.Reason)
		}
	}
}

// flood sends until it fails, and returns once Send has stopped making progress.
func flood(c *client) <-chan error {
	var sent atomic.Int64
	failed := make(chan error, 1)
	go func() {
		var err error
		for large := message("t", strings.Repeat("x", 1<<20), 0); err == nil; sent.Add(1) {
			err = c.Send(0, large)
		}
		failed <- err
	}()
	for before := int64(0); before == 0 || before != sent.Load(); time.Sleep(100 * time.Millisecond) {
		before = sent.Load()
	}
	return failed
}

func TestReaderGoesOnWhileWritesAreStuck(t *testing.T) {
	t.Parallel()
	c, broker := scripted(t, Options{}, mqtt.Properties{})
	failed := flood(c)
	broker.send(mqtt.Ack{Type: mqtt.PUBREL, PacketID: 1}, &mqtt.Publish{Topic: "t", Payload: []byte("in"), QoS: 1, PacketID: 2})
	must(t, c.Ack(acks(c.expect("in"))))
	c.Close()
	if err := receive(t, failed); !errors.Is(err, ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestStuckWriteEndsTheConnection(t *testing.T) {
	t.Parallel()
	c, _ := scripted(t, Options{Timeout: 2 * time.Second}, mqtt.Properties{})
	if err := receive(t, flood(c)); !strings.Contains(err.Error(), "taken no data") || !c.Blameless() {
		t.Errorf("got %v", err)
	}
}

func TestNothingIsWrittenOnceForbidden(t *testing.T) {
	eachVersion(t, func(t *testing.T, v mqtt.Version) {
		leaseOver := errors.New("the lease is over")
		var over atomic.Bool
		c, broker := scripted(t, Options{Version: v, MayWrite: func() error {
			if over.Load() {
				return leaseOver
			}
			return nil
		}}, mqtt.Properties{})
		broker.send(&mqtt.Publish{Topic: "t", QoS: 1, PacketID: 1})
		held := acks(c.take(1))
		over.Store(true)
		must(t, c.Ack(held))
		if err := c.Disconnect(t.Context(), Goodbye{}); !errors.Is(err, leaseOver) {
			t.Errorf("got %v", err)
		}
		if frame, err := broker.reader.ReadFrame(); !errors.Is(err, io.EOF) {
			t.Errorf("the broker got %s, %v", frame.Type, err)
		}
		if !c.Blameless() {
			t.Error("a message may be blamed for the end")
		}
	})
}

func TestKeepAliveTakesAnyTrafficAsAnAnswer(t *testing.T) {
	eachVersion(t, func(t *testing.T, v mqtt.Version) {
		c, broker := scripted(t, Options{Version: v, KeepAlive: 2 * time.Second}, mqtt.Properties{})
		broker.expect(mqtt.PINGREQ)
		broker.send(&mqtt.Publish{Topic: "backlog"})
		broker.expect(mqtt.PINGREQ)
		if err := c.ended(); !strings.Contains(err.Error(), "not answered a ping") || !c.Blameless() {
			t.Errorf("got %v", err)
		}
	})
}

func TestPingIsAnsweredOnlyByItsOwnPingresp(t *testing.T) {
	c, broker := scripted(t, Options{}, mqtt.Properties{})
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	if c.Ping(impatient) == nil {
		t.Fatal("a ping succeeded without an answer")
	}
	answered := make(chan error, 1)
	go func() { answered <- c.Ping(t.Context()) }()
	broker.expect(mqtt.PINGREQ)
	broker.expect(mqtt.PINGREQ)
	c.answerPings(1)
	select {
	case err := <-answered:
		t.Fatalf("the answer to an earlier ping ended this one, with %v", err)
	case <-time.After(20 * time.Millisecond):
	}
	_, err := broker.Write(mqtt.AppendPing(nil, mqtt.PINGRESP))
	must(t, errors.Join(err, receive(t, answered)))
}

func TestErrorsDoNotShowTheURLsSecrets(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_ = conn.Close()
		}
	}()
	for _, url := range []string{"ws://u:secret@" + listener.Addr().String() + "/?token=secret", "http://u:secret@localhost", "mqtt://u:secret@%"} {
		if _, err := Dial(t.Context(), Options{URL: url}); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v", err)
		}
	}
}
