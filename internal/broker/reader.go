package broker

import (
	"errors"
	"io"
	"os"
	"time"

	"holdfast/durability"
	"holdfast/internal/mqtt"
)

var errSilent = refusal(mqtt.KeepAliveTimeout, "nothing was received for one and a half times the keep-alive")

// reader turns a connection's bytes into packets, and hands them on. Its methods
// run on its own goroutine and take the lock, except where they say otherwise.
type reader struct {
	conn *conn

	// Only the reader's goroutine uses these.
	packets  *mqtt.Reader
	input    input
	decoder  mqtt.Decoder
	deadline time.Time
	rules    rules // as they were when it last had the lock

	// The broker's lock guards these.
	aliases inboundAliases
	// resumed is set while the reader waits for the writer to take its replies.
	resumed chan struct{}
}

// readLoop is the connection's one lasting goroutine.
func (r *reader) readLoop() {
	c := r.conn
	defer r.finish()
	c.broker.mu.Lock()
	open := !c.closing
	if open {
		r.rules = c.rules()
	}
	c.broker.mu.Unlock()
	for open {
		open = r.handleRead(r.fill())
	}
}

// fill waits for a whole packet. A large one that is still arriving, over a
// slow link, is not silence: its sender has no way to ping meanwhile.
func (r *reader) fill() error {
	const minProgressBytes = 1024
	for {
		before := r.packets.Buffered()
		r.renewDeadline()
		err := r.packets.Fill()
		if err == nil || !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if r.packets.Buffered() < before+minProgressBytes {
			return errSilent
		}
	}
}

// renewDeadline enforces the keep-alive [MQTT-3.1.2-22]. The slack spares a busy connection most timer updates.
func (r *reader) renewDeadline() {
	const slack = 100 * time.Millisecond
	if allowed := r.conn.keepalive * 3 / 2; allowed != 0 && time.Until(r.deadline) < allowed {
		r.deadline = time.Now().Add(allowed + slack)
		_ = r.conn.socket.SetReadDeadline(r.deadline) // the read reports a closed socket
	}
}

// handleRead handles all the packets of one read under one lock and in one commit, unless they are very many or take long.
func (r *reader) handleRead(err error) (open bool) {
	c := r.conn
	var ahead *lookahead
	if err == nil {
		ahead = r.lookAhead()
	}
	batch := c.broker.Begin()
	packets := 0
	for ahead != nil {
		packets += len(ahead.packets) + len(ahead.acks)
		if err = r.handleAll(batch, ahead); err != nil || c.closing || !ahead.full {
			break
		}
		batch.unlocked(func() {
			r.endLookahead(ahead)
			ahead = r.lookAhead()
		})
	}
	if err != nil {
		c.close(batch, err)
	}
	batch.touch(c) // last, so that subscribers are served first and one log write covers both
	open, r.rules = !c.closing, c.rules()
	resumed := r.pause()
	c.broker.flushes.commitAndFlush(batch, c, packets)
	if ahead != nil {
		r.endLookahead(ahead)
	}
	r.input.release()
	if resumed != nil {
		return r.awaitResume(resumed)
	}
	return open
}

// handleAll stops early if the connection closes.
func (r *reader) handleAll(batch *Batch, ahead *lookahead) error {
	acked := 0
	for i := range ahead.packets {
		p := &ahead.packets[i]
		if err := r.handleAcks(batch, ahead.acks[acked:p.acksBefore]); err != nil || r.conn.closing {
			return err
		}
		if err := r.handle(batch, p); err != nil {
			return err
		}
		acked = p.acksBefore
		batch.yieldAfter(1)
	}
	if err := r.handleAcks(batch, ahead.acks[acked:]); err != nil {
		return err
	}
	return ahead.err
}

func (r *reader) handleAcks(batch *Batch, acks []mqtt.ShortAck) error {
	c := r.conn
	for len(acks) > 0 && !c.closing {
		count, err := c.sender.onShortAcks(batch, acks)
		c.broker.counters.packetsReceived += uint64(count)
		c.broker.counters.bytesReceived += uint64(count) * mqtt.ShortAckBytes
		if err != nil {
			return err
		}
		acks = acks[count:]
		batch.yieldAfter(count)
	}
	return nil
}

// handle decodes a packet if need be, and gives it to the part that answers it.
func (r *reader) handle(batch *Batch, next *packet) (err error) {
	c, frame := r.conn, next.frame
	c.broker.counters.packetsReceived++
	c.broker.counters.bytesReceived += uint64(frame.Size)
	if frame.Size > chunkBytes && frame.Type >= mqtt.PUBACK && frame.Type <= mqtt.PUBCOMP {
		return r.handleLargeAck(batch, frame)
	}
	switch frame.Type {
	case mqtt.PUBLISH:
		p := &next.publish
		if !next.isDecodedAhead() {
			*p, err = r.decodeLargePublish(batch, frame)
		}
		if err == nil && p.TopicAlias != 0 {
			err = r.resolveAlias(p)
		}
		if err == nil {
			batch.publishing = next
			err = c.receiver.onPublish(batch, p)
			batch.publishing = nil
		}
	case mqtt.PUBACK, mqtt.PUBREC, mqtt.PUBCOMP:
		var packet mqtt.Ack
		if packet, err = r.decoder.Ack(frame); err == nil {
			err = c.sender.onAck(batch, &packet)
		}
	case mqtt.PUBREL:
		var packet mqtt.Ack
		if packet, err = r.decoder.Ack(frame); err == nil {
			err = c.receiver.onPubrel(batch, &packet)
		}
	case mqtt.SUBSCRIBE:
		var packet mqtt.Subscribe
		if packet, err = decode(r, batch, frame, r.decodeSubscribe); err == nil {
			err = c.receiver.onSubscribe(batch, &packet)
		}
	case mqtt.UNSUBSCRIBE:
		var packet mqtt.Unsubscribe
		if packet, err = decode(r, batch, frame, r.decodeUnsubscribe); err == nil {
			err = c.receiver.onUnsubscribe(batch, &packet)
		}
	case mqtt.DISCONNECT:
		var packet mqtt.Disconnect
		if packet, err = decode(r, batch, frame, r.decoder.Disconnect); err == nil {
			err = c.receiver.onDisconnect(batch, &packet)
		}
	case mqtt.PINGREQ:
		if err = r.decoder.Ping(frame); err == nil {
			c.writer.reply(batch, atOnce, mqtt.AppendPing(c.writer.buffer(), mqtt.PINGRESP))
		}
	default:
		err = refusal(mqtt.ProtocolError, frame.Type.String()+" is not expected from a connected client") // [MQTT-3.1.0-2]
	}
	return err
}

// decode reserves memory for a packet that is not small, and decodes it without the lock.
func decode[P any](r *reader, batch *Batch, frame mqtt.Frame, decode func(mqtt.Frame) (P, error)) (packet P, err error) {
	const smallBytes = 4 << 10
	if frame.Size <= smallBytes {
		return decode(frame)
	}
	batch.unlocked(func() {
		if err = r.input.Reserve(frame); err == nil {
			packet, err = decode(frame)
		}
	})
	if err == nil && r.conn.closing {
		err = r.conn.cause
	}
	return packet, err
}

// handleLargeAck is for one that is full of properties.
func (r *reader) handleLargeAck(batch *Batch, frame mqtt.Frame) error {
	switch packet, err := decode(r, batch, frame, r.decoder.Ack); {
	case err != nil:
		return err
	case packet.Type == mqtt.PUBREL:
		return r.conn.receiver.onPubrel(batch, &packet)
	default:
		return r.conn.sender.onAck(batch, &packet)
	}
}

// decodeLargePublish also has the queues make room, as the message may be larger than what they keep free.
func (r *reader) decodeLargePublish(batch *Batch, frame mqtt.Frame) (p mqtt.Publish, err error) {
	batch.broker.makeRoom(batch, int64(frame.Size)+chunkBytes)
	var room []byte
	p, err = decode(r, batch, frame, func(frame mqtt.Frame) (p mqtt.Publish, err error) {
		if err = r.decoder.Publish(frame, &p); err == nil && (p.QoS > 0 || p.Retain) {
			room = durability.RoomFor(frame.Size)
		}
		return p, err
	})
	batch.tx.Lend(room)
	if len(p.Payload) > frame.Size-frame.Size/16 {
		batch.lastingPayload = &p.Payload[0] // the Reader made a buffer for this frame alone
	}
	return p, err
}

func (r *reader) resolveAlias(p *mqtt.Publish) error {
	before := r.aliases.bytes
	if err := r.aliases.resolve(p); err != nil || r.aliases.bytes == before {
		return err
	}
	if r.conn.recharge(); r.aliases.bytes > max(before, fewAliasBytes) && !r.conn.broker.admitsTransient(0) {
		return noMemory("max_memory has no room for more topic aliases")
	}
	return nil
}

// pause bounds the replies owed to a client that sends without reading. It needs the lock.
func (r *reader) pause() <-chan struct{} {
	c := r.conn
	if c.closing || c.writer.out == nil || c.writer.out.replyBytes < min(maxReplyBytes, 4*c.broker.roundBytes()) {
		return nil
	}
	r.resumed = make(chan struct{})
	return r.resumed
}

// resume ends a pause, from any goroutine. It needs the lock.
func (r *reader) resume() {
	if r.resumed != nil {
		close(r.resumed)
		r.resumed = nil
	}
}

func (r *reader) awaitResume(resumed <-chan struct{}) (open bool) {
	var silence <-chan time.Time
	if r.conn.keepalive != 0 {
		silence = time.After(r.conn.keepalive * 3 / 2)
	}
	select {
	case <-resumed:
		return true
	case <-silence:
		return r.handleRead(errSilent)
	}
}

// finish discards input until the client hangs up: closing a socket
// with unread bytes resets it, which can destroy what was last sent.
func (r *reader) finish() {
	r.input.release()
	r.packets.Release()
	_, _ = io.Copy(io.Discard, r.conn.socket)
	r.conn.finishHalf()
}
