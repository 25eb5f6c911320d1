package link

import (
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
	"holdfast/outbox"
	"holdfast/router"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eachVersion(t *testing.T, test func(t *testing.T, v mqtt.Version)) {
	t.Parallel()
	for _, v := range []mqtt.Version{mqtt.V5, mqtt.V311} {
		t.Run(v.String(), func(t *testing.T) {
			t.Parallel()
			test(t, v)
		})
	}
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(testenv.Patience):
		t.Fatal("gave up waiting")
	}
	return value
}

func message(topic, payload string, qos byte) *router.Message {
	return &router.Message{Topic: topic, Payload: []byte(payload), QoS: qos}
}

// client is a started connection that keeps its deliveries.
type client struct {
	*Conn
	t          testing.TB
	mu         sync.Mutex
	deliveries []Delivery
}

func dial(t testing.TB, o Options) *Conn {
	t.Helper()
	conn, err := Dial(t.Context(), o)
	must(t, err)
	t.Cleanup(func() {
		conn.Close()
		receive(t, conn.Done())
	})
	return conn
}

func connect(t testing.TB, o Options) *client {
	t.Helper()
	c := &client{Conn: dial(t, o), t: t}
	c.Start(func(batch []Delivery) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, d := range batch {
			d.Message, d.SubscriptionIDs = d.Message.Clone(), slices.Clone(d.SubscriptionIDs)
			c.deliveries = append(c.deliveries, d)
		}
	})
	return c
}

func (c *client) subscribe(s Subscription) {
	c.t.Helper()
	if code, err := c.Subscribe(c.t.Context(), s); err != nil || code != mqtt.Reason(s.QoS) {
		c.t.Fatalf("subscribe to %s: %s, %v", s.Filter, code, err)
	}
}

func (c *client) publish(m *router.Message) {
	c.t.Helper()
	must(c.t, c.Publish(c.t.Context(), m))
}

// take waits for the next deliveries.
func (c *client) take(count int) (taken []Delivery) {
	c.t.Helper()
	testenv.Eventually(c.t, fmt.Sprint(count, " deliveries"), func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		if len(c.deliveries) < count {
			return false
		}
		taken, c.deliveries = c.deliveries[:count], c.deliveries[count:]
		return true
	})
	return taken
}

func (c *client) expect(payloads ...string) []Delivery {
	c.t.Helper()
	taken := c.take(len(payloads))
	for i, d := range taken {
		if string(d.Message.Payload) != payloads[i] {
			c.t.Fatalf("delivery %d is %.40q, want %.40q", i, d.Message.Payload, payloads[i])
		}
	}
	return taken
}

func (c *client) takeConfirms(count int) (confirms []outbox.Confirm) {
	c.t.Helper()
	for len(confirms) < count {
		batch := receive(c.t, c.Confirms())
		if batch == nil {
			c.t.Fatalf("%d of %d confirms, then: %v", len(confirms), count, c.Err())
		}
		confirms = append(confirms, batch...)
	}
	return confirms
}

func (c *client) ended() error {
	c.t.Helper()
	receive(c.t, c.Done())
	return c.Err()
}

func acks(deliveries []Delivery) (all []Ack) {
	for _, d := range deliveries {
		all = append(all, d.Ack)
	}
	return all
}

// script is a broker that a test plays, for what a real one cannot be made to do.
type script struct {
	net.Conn
	t       testing.TB
	reader  *mqtt.Reader
	decoder mqtt.Decoder
	connect mqtt.Connect
}

// listenScript answers one connection with the given bytes.
func listenScript(t testing.TB, connack []byte) (url string, accepted <-chan *script) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	scripts := make(chan *script, 1)
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(testenv.Patience))
		s := &script{Conn: conn, t: t, reader: mqtt.NewReader(conn, 0)}
		frame, _ := s.reader.ReadFrame()
		if s.connect, err = s.decoder.Connect(frame); err != nil {
			t.Error(err)
		}
		s.decoder.Version = s.connect.Version
		_, _ = conn.Write(connack)
		scripts <- s
	}()
	t.Cleanup(func() { _ = listener.Close() })
	return "mqtt://" + listener.Addr().String(), scripts
}

func scripted(t testing.TB, o Options, granted mqtt.Properties) (*client, *script) {
	t.Helper()
	if o.Version == 0 {
		o.Version = mqtt.V5
	}
	url, accepted := listenScript(t, (&mqtt.Connack{Properties: granted}).Append(nil, o.Version))
	o.URL, o.ClientID = url, "edge"
	return connect(t, o), receive(t, accepted)
}

type packet interface {
	Append([]byte, mqtt.Version) []byte
}

func (s *script) send(packets ...packet) {
	s.t.Helper()
	var out []byte
	for _, p := range packets {
		out = p.Append(out, s.decoder.Version)
	}
	_, err := s.Write(out)
	must(s.t, err)
}

func (s *script) expect(want mqtt.Type) mqtt.Frame {
	s.t.Helper()
	frame, err := s.reader.ReadFrame()
	if err != nil || frame.Type != want {
		s.t.Fatalf("got %s, %v; want %s", frame.Type, err, want)
	}
	return frame
}

func (s *script) expectPublish() (p mqtt.Publish) {
	s.t.Helper()
	must(s.t, s.decoder.Publish(s.expect(mqtt.PUBLISH), &p))
	return p
}

func (s *script) expectAck(want mqtt.Type, packetID uint16) {
	s.t.Helper()
	if ack, err := s.decoder.Ack(s.expect(want)); err != nil || ack.PacketID != packetID {
		s.t.Fatalf("got %+v, %v; want packet ID %d", ack, err, packetID)
	}
}
