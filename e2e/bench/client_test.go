package bench

import (
	"fmt"
	"net"
	"slices"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

// client is a bare MQTT connection, cheap enough to leave the cores to the broker.
type client struct {
	conn       net.Conn
	reader     *mqtt.Reader
	decoder    mqtt.Decoder
	receiveMax int
}

func dial(address string, version mqtt.Version, id string, persistent bool) (*client, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	return connectOver(conn, version, id, persistent)
}

func connectOver(conn net.Conn, version mqtt.Version, id string, persistent bool) (*client, error) {
	c := &client{conn: conn, reader: mqtt.NewReader(conn, 0), decoder: mqtt.Decoder{Version: version, FromServer: true}, receiveMax: 65535}
	c.reader.KeepBuffer()
	connect := mqtt.Connect{Version: version, ClientID: id, CleanStart: !persistent}
	connect.Properties.ReceiveMaximum = 16384
	if persistent {
		connect.Properties.SessionExpirySeconds = new(uint32(3600))
	}
	frame, err := c.ask(connect.Append(nil))
	if err != nil {
		return nil, fmt.Errorf("connect %s: %w", id, err)
	}
	connack, err := c.decoder.Connack(frame)
	if err != nil || connack.Reason.Failed() {
		return nil, fmt.Errorf("connect %s: %s: %w", id, connack.Reason, err)
	}
	if limit := connack.Properties.ReceiveMaximum; limit > 0 {
		c.receiveMax = int(limit)
	}
	return c, nil
}

func (c *client) ask(packet []byte) (mqtt.Frame, error) {
	_ = c.conn.SetDeadline(time.Now().Add(testenv.Patience))
	if _, err := c.conn.Write(packet); err != nil {
		return mqtt.Frame{}, err
	}
	return c.reader.ReadFrame()
}

func (c *client) subscribe(qos byte, filters ...string) error {
	subscribe := mqtt.Subscribe{PacketID: 1}
	for _, filter := range filters {
		subscribe.Subscriptions = append(subscribe.Subscriptions, mqtt.Subscription{Filter: filter, QoS: qos})
	}
	frame, err := c.ask(subscribe.Append(nil, c.decoder.Version))
	if err != nil {
		return err
	}
	suback, err := c.decoder.Suback(frame)
	if err == nil && slices.ContainsFunc(suback.Reasons, mqtt.Reason.Failed) {
		err = fmt.Errorf("subscription refused: %v", suback.Reasons)
	}
	return err
}

func (c *client) close() {
	_, _ = c.conn.Write(new(mqtt.Disconnect).Append(nil, c.decoder.Version))
	_ = c.conn.Close()
}
