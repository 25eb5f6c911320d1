package link

import (
	"cmp"
	"context"
	"math"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/internal/mqtt"
)

// pahoControl runs an MQTT 5 session on a paho.Client, which lasts as long as the connection.
type pahoControl struct {
	conn   *Conn
	pipe   *pahoPipe
	client *paho.Client
}

func newPahoControl(c *Conn) *pahoControl {
	pipe := &pahoPipe{Conn: c.stream, link: c, closed: make(chan struct{})}
	return &pahoControl{conn: c, pipe: pipe, client: paho.NewClient(paho.ClientConfig{
		Conn:        pipe,
		Session:     pahoSession{c},
		PingHandler: pahoPinger{c},
		// The caller's context decides: a SUBACK can be far behind a backlog.
		PacketTimeout: math.MaxInt64,
	})}
}

func (s *pahoControl) connect() error {
	o := &s.conn.options
	connect := &paho.Connect{
		ClientID: o.ClientID, CleanStart: o.CleanStart, KeepAlive: o.keepAliveSeconds(),
		UsernameFlag: o.Username != "", Username: o.Username,
		PasswordFlag: o.Password != "", Password: []byte(o.Password),
		Properties: &paho.ConnectProperties{
			SessionExpiryInterval: new(o.sessionExpirySeconds()),
			// Always sent: Mosquitto reads its absence as its own small default.
			ReceiveMaximum:     new(uint16(o.receiveMaximum())),
			RequestProblemInfo: true,
		},
	}
	if will := o.Will; will != nil {
		connect.WillMessage = &paho.WillMessage{Topic: will.Topic, Payload: will.Payload, QoS: will.QoS, Retain: will.Retain}
		connect.WillProperties = &paho.WillProperties{}
	}
	// Dial's timeout ends the connection, and with it the read that Connect waits for.
	_, err := s.client.Connect(context.Background(), connect)
	return err
}

func (s *pahoControl) subscribe(ctx context.Context, wanted Subscription) (mqtt.Reason, error) {
	request := &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{
		Topic: wanted.Filter, QoS: wanted.QoS, NoLocal: wanted.NoLocal,
		RetainAsPublished: true, RetainHandling: mqtt.SendRetainedIfNew,
	}}}
	if wanted.SendRetained {
		request.Subscriptions[0].RetainHandling = mqtt.SendRetained
	}
	if wanted.ID != 0 {
		request.Properties = &paho.SubscribeProperties{SubscriptionIdentifier: new(int(wanted.ID))}
	}
	reply, err := s.client.Subscribe(ctx, request)
	if reply == nil { // a refusal comes as both a reply and an error
		return mqtt.UnspecifiedError, cmp.Or(s.conn.Err(), err)
	}
	return mqtt.Reason(reply.Reasons[0]), nil
}

func (s *pahoControl) unsubscribe(ctx context.Context, filter string) (mqtt.Reason, error) {
	reply, err := s.client.Unsubscribe(ctx, &paho.Unsubscribe{Topics: []string{filter}})
	if reply == nil {
		return mqtt.UnspecifiedError, cmp.Or(s.conn.Err(), err)
	}
	return mqtt.Reason(reply.Reasons[0]), nil
}

func (s *pahoControl) disconnect(how Goodbye) error {
	packet := &paho.Disconnect{}
	if how.WithWill {
		packet.ReasonCode = byte(mqtt.DisconnectWithWill)
	}
	if how.ExpireSession {
		packet.Properties = &paho.DisconnectProperties{SessionExpiryInterval: new(uint32(0))}
	}
	return cmp.Or(s.client.Disconnect(packet), s.pipe.err())
}

func (s *pahoControl) wait() { <-s.client.Done() }
