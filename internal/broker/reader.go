package broker

import (
	"errors"
	"io"
	"os"
	"time"

	"holdfast/internal/mqtt"
)

var errSilent = refusal(mqtt.KeepAliveTimeout, "nothing was received for one and a half times the keep-alive")

// reader turns a connection's bytes into packets, and hands them on. Its methods
// run on its own goroutine and take the lock, except where they say otherwise.
type reader struct {
	conn *conn

	// Only the reader's goroutine uses these.
	packets  *mqtt.Reader
	decoder  mqtt.Decoder
	aliases  inboundAliases
	deadline time.Time

	// resumed is set while the reader waits for the writer to take its replies. The broker's lock guards it.
	resumed chan struct{}
}

// readLoop is the connection's one lasting goroutine.
func (r *reader) readLoop() {
	c := r.conn
	defer r.finish()
	c.broker.mu.Lock()
	open := !c.closing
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

// handleRead handles all the packets of one read under one lock and in one commit.
func (r *reader) handleRead(err error) (open bool) {
	c := r.conn
	batch := c.broker.Begin()
	packets := 0
	for ; err == nil && !c.closing; packets++ {
		frame, ok := r.packets.Next()
		if !ok {
			break
		}
		err = r.handle(batch, frame)
	}
	if err != nil {
		c.close(batch, err)
	}
	batch.touch(c) // last, so that subscribers are served first and one log write covers both
	open = !c.closing
	resumed := r.pause()
	c.broker.flushes.commitAndFlush(batch, c, packets)
	if resumed != nil {
		return r.awaitResume(resumed)
	}
	return open
}

// handle decodes a packet, and gives it to the part that answers it.
func (r *reader) handle(batch *Batch, frame mqtt.Frame) (err error) {
	c := r.conn
	c.broker.counters.packetsReceived++
	c.broker.counters.bytesReceived += uint64(frame.Size)
	switch frame.Type {
	case mqtt.PUBLISH:
		var p mqtt.Publish
		if err = r.decoder.Publish(frame, &p); err == nil && p.TopicAlias != 0 {
			err = r.aliases.resolve(&p)
		}
		if err == nil {
			err = c.receiver.onPublish(batch, &p)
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
		if packet, err = r.decoder.Subscribe(frame); err == nil {
			err = c.receiver.onSubscribe(batch, &packet)
		}
	case mqtt.UNSUBSCRIBE:
		var packet mqtt.Unsubscribe
		if packet, err = r.decoder.Unsubscribe(frame); err == nil {
			err = c.receiver.onUnsubscribe(batch, &packet)
		}
	case mqtt.DISCONNECT:
		var packet mqtt.Disconnect
		if packet, err = r.decoder.Disconnect(frame); err == nil {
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

// pause bounds the replies owed to a client that sends without reading. It needs the lock.
func (r *reader) pause() <-chan struct{} {
	c := r.conn
	if c.closing || c.writer.out == nil || c.writer.out.replyBytes < maxReplyBytes {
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
	r.packets.Release()
	_, _ = io.Copy(io.Discard, r.conn.socket)
	r.conn.finishHalf()
}
