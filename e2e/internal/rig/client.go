package rig

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"holdfast/internal/testenv"
)

// ClientOptions say how a test client connects.
type ClientOptions struct {
	ID string
	// Persistent resumes the session and keeps it for a day.
	Persistent         bool
	Username, Password string
	TLS                *tls.Config
	// WithholdAcks leaves every delivery unacknowledged.
	WithholdAcks bool
	// OnMessage, if set, gets the deliveries instead of Messages.
	OnMessage func(*paho.Publish)
	// Adjust, if set, changes the CONNECT packet.
	Adjust func(*paho.Connect)
}

// Client is one MQTT 5 connection made by Paho, which shares no code with the broker.
type Client struct {
	Paho    *paho.Client
	Connack *paho.Connack

	t        testing.TB
	conn     net.Conn
	mu       sync.Mutex
	messages []*paho.Publish
}

// Connect connects a client that is closed when the test ends.
func Connect(t testing.TB, address string, options ClientOptions) *Client {
	t.Helper()
	c, err := Dial(t, address, options)
	if err != nil {
		t.Fatalf("connect %q to %s: %v", options.ID, address, err)
	}
	t.Cleanup(c.Drop)
	return c
}

// Dial is Connect for a connection that may fail, and that the caller closes.
// A refusal returns the client too, for its Connack.
func Dial(t testing.TB, address string, options ClientOptions) (*Client, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	if options.TLS != nil {
		conn = tls.Client(conn, options.TLS)
	}
	c := &Client{t: t, conn: conn}
	receive := options.OnMessage
	if receive == nil {
		receive = c.keep
	}
	c.Paho = paho.NewClient(paho.ClientConfig{
		Conn:                       packets.NewThreadSafeConn(conn),
		PacketTimeout:              testenv.Patience,
		EnableManualAcknowledgment: options.WithholdAcks,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(received paho.PublishReceived) (bool, error) {
			receive(received.Packet)
			return true, nil
		}},
	})
	c.Connack, err = c.Paho.Connect(t.Context(), options.connectPacket())
	return c, err
}

func (o ClientOptions) connectPacket() *paho.Connect {
	connect := &paho.Connect{
		ClientID: o.ID, CleanStart: !o.Persistent,
		Username: o.Username, UsernameFlag: o.Username != "",
		Password: []byte(o.Password), PasswordFlag: o.Password != "",
		Properties: &paho.ConnectProperties{RequestProblemInfo: true},
	}
	if o.Persistent {
		connect.Properties.SessionExpiryInterval = new(uint32(86400))
	}
	if o.Adjust != nil {
		o.Adjust(connect)
	}
	return connect
}

func (c *Client) keep(message *paho.Publish) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.messages = append(c.messages, message)
}

// Subscribe subscribes to one filter, and returns the client.
func (c *Client) Subscribe(filter string, qos byte) *Client {
	c.t.Helper()
	_, err := c.Paho.Subscribe(c.t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: qos}}})
	if err != nil {
		c.t.Fatalf("subscribe to %s: %v", filter, err)
	}
	return c
}

// Publish sends a message at QoS 1 and waits for its acknowledgement.
func (c *Client) Publish(topic, payload string) {
	c.t.Helper()
	c.Send(&paho.Publish{Topic: topic, Payload: []byte(payload), QoS: 1})
}

// Send sends any message and waits for its acknowledgement.
func (c *Client) Send(message *paho.Publish) {
	c.t.Helper()
	if _, err := c.TrySend(message); err != nil {
		c.t.Fatalf("publish to %s: %v", message.Topic, err)
	}
}

// TrySend is Send for a message that may be refused. It gives up when the connection ends.
func (c *Client) TrySend(message *paho.Publish) (reasonCode byte, err error) {
	ctx, cancel := context.WithCancel(c.t.Context())
	defer cancel()
	go func() {
		select {
		case <-c.Paho.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	response, err := c.Paho.Publish(ctx, message)
	if response != nil {
		reasonCode = response.ReasonCode
	}
	if err == nil && reasonCode >= 0x80 {
		err = fmt.Errorf("refused with 0x%02x", reasonCode)
	}
	return reasonCode, err
}

// Messages returns what has arrived so far.
func (c *Client) Messages() []*paho.Publish {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.messages)
}

// WaitMessages waits for at least count messages, and returns all that arrived.
func (c *Client) WaitMessages(count int) []*paho.Publish {
	c.t.Helper()
	testenv.Eventually(c.t, fmt.Sprintf("%d messages for %q", count, c.Paho.ClientID()), func() bool { return len(c.Messages()) >= count })
	return c.Messages()
}

// ExpectPayloads waits for as many messages as are given, and fails unless exactly those arrived, in order.
func (c *Client) ExpectPayloads(want ...string) {
	c.t.Helper()
	var got []string
	for _, message := range c.WaitMessages(len(want)) {
		got = append(got, string(message.Payload))
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("got payloads %q, want %q", got, want)
	}
}

// Close disconnects cleanly.
func (c *Client) Close() { _ = c.Paho.Disconnect(&paho.Disconnect{}) }

// Drop closes the socket without a DISCONNECT.
func (c *Client) Drop() {
	_ = c.conn.Close()
	<-c.Paho.Done()
}
