package link

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"holdfast/internal/api/clock"
	"holdfast/internal/mqtt"
	"holdfast/outbox"
)

// batch gathers what one read brought.
type batch struct {
	nowUnixMs  int64
	publish    mqtt.Publish
	deliveries []Delivery
	ids        []uint32 // backs every Delivery.SubscriptionIDs
	released   []uint16
	confirms   []outbox.Confirm
	pingresps  uint64
}

func (c *Conn) readLoop() {
	select {
	case <-c.started:
	case <-c.ctx.Done():
		return
	}
	var b batch
	var err error
	for err == nil && c.ctx.Err() == nil {
		if err = c.reader.Fill(); err == nil {
			err = c.readBatch(&b)
		}
	}
	c.failRead(err)
}

// readBatch handles the packets of one read. If one is malformed, those before it still count.
func (c *Conn) readBatch(b *batch) error {
	b.nowUnixMs = clock.NowUnixMs()
	err := c.decodeFrames(b)
	// A retained value may be one that a publish confirmed here has replaced, which shows only while that is unconfirmed.
	retained := len(b.confirms) > 0 && slices.ContainsFunc(b.deliveries, func(d Delivery) bool { return d.Message.Retain })
	if !retained {
		c.confirm(b.confirms)
	}
	if len(b.deliveries)+len(b.released) > 0 && c.handler != nil && !c.disconnecting.Load() {
		c.callHandlers(b)
	}
	if retained {
		c.confirm(b.confirms)
	}
	if b.pingresps > 0 {
		c.answerPings(b.pingresps)
	}
	clear(b.deliveries) // they would keep a large buffer alive
	*b = batch{
		deliveries: b.deliveries[:0], ids: b.ids[:0], released: b.released[:0],
		publish: mqtt.Publish{SubscriptionIDs: b.publish.SubscriptionIDs},
	}
	return err
}

func (c *Conn) decodeFrames(b *batch) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for frame, ok := c.reader.Next(); ok; frame, ok = c.reader.Next() {
		if err := c.decodeFrame(frame, b); err != nil {
			return err
		}
	}
	return nil
}

// decodeFrame and the handlers that it calls need c.mu.
func (c *Conn) decodeFrame(frame mqtt.Frame, b *batch) error {
	switch frame.Type {
	case mqtt.PUBLISH:
		return c.onPublish(frame, b)
	case mqtt.PUBACK:
		return c.onPuback(frame, b)
	case mqtt.PUBREC:
		return c.onPubrec(frame, b)
	case mqtt.PUBCOMP:
		return c.onPubcomp(frame, b)
	case mqtt.PUBREL:
		return c.onPubrel(frame, b)
	case mqtt.SUBACK, mqtt.UNSUBACK:
		return c.onSuback(frame)
	case mqtt.PINGRESP:
		b.pingresps++
		return nil
	case mqtt.DISCONNECT:
		return c.disconnectError(frame)
	}
	return protocolError("", frame.Type.String()+" answers nothing that we sent")
}

func (c *Conn) onPublish(frame mqtt.Frame, b *batch) error {
	p := &b.publish
	size := frame.Size
	frame.Size = 0 // so that a length in more bytes than it needs is no fault
	err := c.decoder.Publish(frame, p)
	if err != nil && !c.salvagePublish(frame, p) {
		return fmt.Errorf("a delivery that cannot be acknowledged, on the topic %.100q: %w", topicOf(frame), err)
	}
	malformed := err != nil || p.Topic == "" // we allow no topic alias, so one cannot stand for it
	if repeated, err := c.repeatsQoS2(p); repeated {
		return err
	}
	first := len(b.ids)
	b.ids = append(b.ids, p.SubscriptionIDs...)
	b.deliveries = append(b.deliveries, Delivery{
		Message: p.Message(b.nowUnixMs), SubscriptionIDs: slices.Clip(b.ids[first:]), Ack: c.nextAck(p), Dup: p.Dup,
		Oversize: c.options.MaxReceiveBytes > 0 && size > c.options.MaxReceiveBytes, Malformed: malformed, AfterSuback: c.inbound.subscribed,
	})
	return nil
}

func (c *Conn) failRead(err error) {
	reason, isProtocolError := mqtt.ReasonOf(err)
	switch {
	case err == nil: // something else has ended the connection
	case c.disconnecting.Load():
		c.end(ErrClosed)
	case reason == mqtt.PacketTooLarge && c.granted.Compressed:
		c.end(ErrExpandsTooFar)
	case isProtocolError:
		c.sendProtocolError(reason)
		c.end(fmt.Errorf("the broker broke the protocol: %w", err))
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		c.end(fmt.Errorf("the broker closed the connection: %w", err))
	default:
		c.end(err)
	}
}

func (c *Conn) sendProtocolError(reason mqtt.Reason) {
	if c.options.Version != mqtt.V5 {
		return
	}
	packet := mqtt.Disconnect{Reason: reason}
	_ = c.enqueue(packet.Append(nil, mqtt.V5), true)
	select {
	case <-c.output.finished:
	case <-time.After(finalPacketTimeout):
	}
}
