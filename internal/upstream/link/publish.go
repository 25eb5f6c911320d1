package link

import (
	"context"
	"fmt"

	"holdfast/internal/api/clock"
	"holdfast/internal/mqtt"
	"holdfast/outbox"
	"holdfast/router"
)

var _ outbox.MQTTLink = (*Conn)(nil)

// Window is the broker's Receive Maximum.
func (c *Conn) Window() int { return c.granted.ReceiveMaximum }

// AnnouncesWindow is false on 3.1.1, where Window is only our own bound.
func (c *Conn) AnnouncesWindow() bool { return c.options.Version == mqtt.V5 }

// Confirms yields the answers to Send, and is closed when the connection has ended.
func (c *Conn) Confirms() <-chan []outbox.Confirm { return c.confirms }

// Send queues a message at QoS 1 at most, lowered to what the broker supports,
// and without its retain flag if the broker has no retained messages.
func (c *Conn) Send(token uint64, m *router.Message) error {
	p, err := c.packet(m)
	if err != nil {
		return err
	}
	return c.send(&p, exchange{expects: mqtt.PUBACK, token: token}, p.QoS == 0 && m.QoS > 0)
}

// send confirms a message that was lowered to QoS 0 once it is written.
func (c *Conn) send(p *mqtt.Publish, x exchange, lowered bool) error {
	if p.QoS > 0 && !c.tryWindow() {
		// A Publish holds part of the window.
		ctx, cancel := c.WithTimeout(context.Background(), c.options.Timeout, outbox.ErrStalled)
		defer cancel()
		if err := c.awaitWindow(ctx); err != nil {
			c.end(err)
			return err
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.output.bytes) >= outputBytes && !c.output.closed {
		c.output.flush()
		c.output.notFull.Wait()
	}
	err := c.appendPublish(p, x)
	if err == nil && lowered {
		c.output.accepted = append(c.output.accepted, outbox.Confirm{Token: x.token})
	}
	return err
}

// Flush hands what Send has queued to the writer, within the linger.
func (c *Conn) Flush() error {
	if c.options.Linger == 0 {
		return c.FlushNow()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flushSoon(0)
	return c.Err()
}

// Publish sends one message as Send does, beside the outbox and within the same
// window, and waits for its PUBACK if it gets one. A refusal is a *BrokerError
// or an *outbox.Refusal.
func (c *Conn) Publish(ctx context.Context, m *router.Message) error {
	p, err := c.packet(m)
	if err == nil && p.QoS > 0 {
		err = c.awaitWindow(ctx)
	}
	if err != nil {
		return err
	}
	x, wait := c.newWaiter(mqtt.PUBACK)
	c.mu.Lock()
	err = c.appendPublish(&p, x)
	c.mu.Unlock()
	c.output.flush()
	if err != nil || p.QoS == 0 {
		return err
	}
	got, err := wait(ctx)
	if err == nil && got.reason.Failed() {
		return &BrokerError{Packet: mqtt.PUBACK, Reason: got.reason, Text: got.text}
	}
	return err
}

func (c *Conn) packet(m *router.Message) (mqtt.Publish, error) {
	if err := router.ValidateTopic(m.Topic); err != nil {
		return mqtt.Publish{}, &outbox.Refusal{Reason: outbox.ReasonInvalidTopic, Detail: err.Error()}
	}
	var nowUnixMs int64
	if m.ExpiresUnixMs != 0 {
		nowUnixMs = clock.NowUnixMs()
	}
	p := mqtt.NewPublish(m, nowUnixMs)
	for _, name := range c.options.OmitProperties {
		p.Properties = p.Properties.WithoutUser(name)
	}
	p.QoS, p.Retain = min(p.QoS, 1, c.granted.MaxQoS), p.Retain && c.granted.Retain // [MQTT-3.2.2-11], [MQTT-3.2.2-14]
	if size := p.Size(c.options.Version); size > c.granted.MaxPacketBytes {         // [MQTT-3.2.2-15]
		detail := fmt.Sprintf("%d bytes, and the limit is %d", size, c.granted.MaxPacketBytes)
		return p, &outbox.Refusal{Reason: outbox.ReasonTooLarge, Detail: detail}
	}
	return p, nil
}

func (c *Conn) tryWindow() bool {
	select {
	case c.window <- struct{}{}:
		return true
	default:
		return false
	}
}

// awaitWindow serves its callers in order, so a backlog cannot starve Publish.
func (c *Conn) awaitWindow(ctx context.Context) error {
	c.output.flush()
	select {
	case c.window <- struct{}{}:
		return nil
	case <-c.ctx.Done():
		return c.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// appendPublish needs c.mu, and a place in the window above QoS 0.
func (c *Conn) appendPublish(p *mqtt.Publish, x exchange) (err error) {
	x.bytes = len(p.Topic) + len(p.Payload)
	switch {
	case c.output.closed:
		err = c.closedErr()
	case p.QoS == 1:
		p.PacketID, err = c.exchanges.begin(x)
	case p.QoS == 2:
		c.exchanges.set(p.PacketID, x)
	}
	if err == nil {
		if x.onAnswer == nil { // the link state and markers are too rare to earn an alias
			c.aliases.shorten(p, c.granted.MaxPacketBytes)
		}
		c.output.bytes = p.Append(c.output.bytes, c.options.Version)
	} else if p.QoS > 0 {
		<-c.window
	}
	return err
}
