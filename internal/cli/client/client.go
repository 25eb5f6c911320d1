// Package client is the MQTT client of `holdfast pub` and `holdfast sub`.
package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"holdfast/internal/api"
	"holdfast/internal/mqtt"
)

const (
	connectTimeout   = 10 * time.Second
	keepAliveSeconds = 30
)

// Options say where to connect, and as whom.
type Options struct {
	Address   string
	TLS       *tls.Config // nil for a plain listener
	WebSocket bool

	ID, Username, Password string
	// OnMessage is called for one message at a time.
	OnMessage func(api.Message)
}

// Client is one MQTT 5 connection with a clean session.
type Client struct {
	paho    *paho.Client
	connack *paho.Connack
	// ended has the reason as its cause.
	ended context.Context
}

// Connect returns a client that Close must end.
func Connect(ctx context.Context, o Options) (*Client, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := dial(ctx, o)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the broker on %s: %w; start it with `holdfast run`, or name its config with --config", o.Address, err)
	}
	ended, end := context.WithCancelCause(context.Background())
	c := &Client{ended: ended, paho: paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(conn), PacketTimeout: time.Minute,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(received paho.PublishReceived) (bool, error) {
			if o.OnMessage != nil {
				o.OnMessage(describe(received.Packet))
			}
			return true, nil
		}},
		OnClientError: func(err error) { end(fmt.Errorf("the connection ended: %w", err)) },
		OnServerDisconnect: func(d *paho.Disconnect) {
			end(refusal("the broker ended the connection", d.ReasonCode, d.Properties.ReasonString))
		},
	})}
	c.connack, err = c.paho.Connect(ctx, &paho.Connect{
		ClientID: o.ID, CleanStart: true, KeepAlive: keepAliveSeconds,
		Username: o.Username, UsernameFlag: o.Username != "", Password: []byte(o.Password), PasswordFlag: o.Password != "",
		Properties: &paho.ConnectProperties{RequestProblemInfo: true},
	})
	switch {
	case err == nil:
		return c, nil
	case c.connack == nil:
		return nil, fmt.Errorf("no MQTT answer on %s: %w; a listener that demands a certificate needs --cert and --key", o.Address, err)
	}
	err = refusal("the broker refused the connection", c.connack.ReasonCode, c.connack.Properties.ReasonString)
	if reason := mqtt.Reason(c.connack.ReasonCode); reason == mqtt.NotAuthorized || reason == mqtt.BadUsernameOrPassword {
		err = fmt.Errorf("%w; give --user, with --password or --password-file", err)
	}
	return nil, err
}

func dial(ctx context.Context, o Options) (net.Conn, error) {
	connect := new(net.Dialer).DialContext
	if o.TLS != nil {
		connect = (&tls.Dialer{Config: o.TLS}).DialContext
	}
	if !o.WebSocket {
		return connect(ctx, "tcp", o.Address)
	}
	socket, _, err := websocket.Dial(ctx, "ws://"+o.Address+"/mqtt", &websocket.DialOptions{
		Subprotocols: []string{"mqtt"}, HTTPClient: &http.Client{Transport: &http.Transport{DialContext: connect}},
	})
	if err != nil {
		return nil, err
	}
	return websocket.NetConn(context.Background(), socket, websocket.MessageBinary), nil
}

func refusal(what string, code byte, detail string) error {
	if detail == "" {
		return fmt.Errorf("%s: %s", what, mqtt.Reason(code))
	}
	return fmt.Errorf("%s: %s: %s", what, mqtt.Reason(code), detail)
}

func describe(p *paho.Publish) api.Message {
	m := api.Message{Topic: p.Topic, QoS: p.QoS, Retain: p.Retain, ArrivedAt: time.Now().UTC()}
	m.SetPayload(p.Payload)
	if properties := p.Properties; properties != nil {
		m.ContentType, m.ResponseTopic, m.CorrelationData = properties.ContentType, properties.ResponseTopic, properties.CorrelationData
		for _, property := range properties.User {
			m.UserProperties = append(m.UserProperties, [2]string{property.Key, property.Value})
		}
	}
	return m
}

// MaxPayloadBytes is the most that fits the broker's Maximum Packet Size with a topic. Paho does not check that.
func (c *Client) MaxPayloadBytes(topic string) int {
	const restOfPacketBytes = 15 // with a packet ID and an expiry
	limit := mqtt.MaxPacketBytes
	if told := c.connack.Properties.MaximumPacketSize; told != nil {
		limit = int(*told)
	}
	return max(limit-len(topic)-restOfPacketBytes, 0)
}

// Publish waits for the acknowledgement. At QoS 0 there is none, and the message counts as heard.
func (c *Client) Publish(ctx context.Context, message *paho.Publish) (heard bool, err error) {
	ctx, cancel := c.whileConnected(ctx)
	defer cancel()
	response, err := c.paho.Publish(ctx, message)
	switch {
	case response != nil && mqtt.Reason(response.ReasonCode).Failed():
		return false, refusal("the broker refused the message", response.ReasonCode, response.Properties.ReasonString)
	case err != nil:
		return false, errors.Join(context.Cause(c.ended), err)
	}
	return response == nil || mqtt.Reason(response.ReasonCode) != mqtt.NoMatchingSubscribers, nil
}

// Subscribe fails unless every filter is granted.
func (c *Client) Subscribe(ctx context.Context, filters []string, qos byte) error {
	ctx, cancel := c.whileConnected(ctx)
	defer cancel()
	var request paho.Subscribe
	for _, filter := range filters {
		request.Subscriptions = append(request.Subscriptions, paho.SubscribeOptions{Topic: filter, QoS: qos})
	}
	suback, err := c.paho.Subscribe(ctx, &request)
	for i := 0; suback != nil && i < min(len(suback.Reasons), len(filters)); i++ {
		if mqtt.Reason(suback.Reasons[i]).Failed() {
			return refusal(fmt.Sprintf("the broker refused the filter %q", filters[i]), suback.Reasons[i], "")
		}
	}
	if err != nil {
		return errors.Join(context.Cause(c.ended), err)
	}
	return nil
}

// Wait returns nil when ctx ends, and the reason if the connection ends first.
func (c *Client) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-c.ended.Done():
		return context.Cause(c.ended)
	}
}

func (c *Client) whileConnected(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.ended, cancel)
	return ctx, func() { stop(); cancel() }
}

// Close disconnects.
func (c *Client) Close() { _ = c.paho.Disconnect(&paho.Disconnect{}) }
