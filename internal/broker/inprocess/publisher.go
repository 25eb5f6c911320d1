package inprocess

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/router"
)

// maxPublishing is how many publishes can wait for one write of the log together.
const maxPublishing = 32

// Publisher has a connection for each publish in progress, so that a message
// for which the broker hangs up takes no other with it.
type Publisher struct {
	admit Admit
	turns chan struct{}
	idle  chan *conn
}

// NewPublisher makes no connection yet. Those that it makes end with the broker.
func NewPublisher(admit Admit) *Publisher {
	return &Publisher{admit: admit, turns: make(chan struct{}, maxPublishing), idle: make(chan *conn, maxPublishing)}
}

// Publish returns once the broker has acknowledged m, which it sends at QoS 1 or 2.
func (p *Publisher) Publish(ctx context.Context, m *router.Message) error {
	publish := mqtt.NewPublish(m, time.Now().UnixMilli()) // the caller's expiry is in wall time
	publish.QoS, publish.PacketID = max(m.QoS, 1), 1
	if m.QoS > 2 || len(m.Topic) > mqtt.MaxStringBytes || publish.Size(mqtt.V5) > mqtt.MaxPacketBytes {
		return errors.New("MQTT allows a QoS up to 2, a topic up to 65,535 bytes and a message up to 256 MiB")
	}
	select {
	case p.turns <- struct{}{}:
		defer func() { <-p.turns }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	c, err := p.connection(ctx)
	if err != nil {
		return err
	}
	answer, err := c.ask(ctx, publish.Append(nil, mqtt.V5))
	if err == nil && answer.kind == mqtt.PUBREC {
		_, err = c.ask(ctx, mqtt.Ack{Type: mqtt.PUBREL, PacketID: 1}.Append(nil, mqtt.V5))
	}
	if err != nil || ctx.Err() != nil {
		c.close()
	} else {
		p.idle <- c
	}
	return err
}

func (p *Publisher) connection(ctx context.Context) (*conn, error) {
	for {
		select {
		case c := <-p.idle:
			if !c.ended() {
				return c, nil
			}
		default:
			return dial(ctx, p.admit, mqtt.Connect{ClientID: rand.Text()[:12], CleanStart: true})
		}
	}
}
