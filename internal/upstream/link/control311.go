package link

import (
	"context"

	"holdfast/internal/mqtt"
)

// control311 runs an MQTT 3.1.1 session on our own codec.
type control311 struct{ conn *Conn }

func (s control311) connect() error {
	c, o := s.conn, &s.conn.options
	connect := mqtt.Connect{
		Version: o.Version, Bridge: o.Bridge, ClientID: o.ClientID, CleanStart: o.CleanStart, KeepAliveSeconds: o.keepAliveSeconds(),
		// A password needs a user name here, even an empty one [3.1.1 MQTT-3.1.2-22].
		HasUsername: o.Username != "" || o.Password != "", Username: o.Username,
		HasPassword: o.Password != "", Password: []byte(o.Password),
	}
	if will := o.Will; will != nil {
		connect.Will = &mqtt.Will{Topic: will.Topic, Payload: will.Payload, QoS: will.QoS, Retain: will.Retain}
	}
	if err := c.enqueue(connect.Append(nil), false); err != nil {
		return err
	}
	if _, err := c.readConnack(); err != nil {
		return err
	}
	c.workers.Go(func() { c.keepAlive(c.ctx) })
	return nil
}

func (s control311) subscribe(ctx context.Context, wanted Subscription) (mqtt.Reason, error) {
	return s.request(ctx, mqtt.SUBACK, func(id uint16) []byte {
		packet := mqtt.Subscribe{PacketID: id, Subscriptions: []mqtt.Subscription{{Filter: wanted.Filter, QoS: wanted.QoS}}}
		return packet.Append(nil, mqtt.V311)
	})
}

func (s control311) unsubscribe(ctx context.Context, filter string) (mqtt.Reason, error) {
	return s.request(ctx, mqtt.UNSUBACK, func(id uint16) []byte {
		packet := mqtt.Unsubscribe{PacketID: id, Filters: []string{filter}}
		return packet.Append(nil, mqtt.V311)
	})
}

func (s control311) request(ctx context.Context, expects mqtt.Type, encode func(packetID uint16) []byte) (mqtt.Reason, error) {
	x, wait := s.conn.newWaiter(expects)
	id, err := s.conn.reservePacketID(x)
	if err == nil {
		err = s.conn.enqueue(encode(id), false)
	}
	if err != nil {
		return mqtt.UnspecifiedError, err
	}
	got, err := wait(ctx)
	return got.reason, err
}

func (s control311) disconnect(how Goodbye) error {
	if how.WithWill { // in this version every DISCONNECT discards the will
		return s.conn.enqueue(nil, true)
	}
	return s.conn.enqueue(new(mqtt.Disconnect).Append(nil, mqtt.V311), true)
}

func (control311) wait() {}
