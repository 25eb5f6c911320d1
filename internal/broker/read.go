package broker

import (
	"errors"
	"os"
	"time"

	"holdfast/internal/mqtt"
)

var errSilent = refusal(mqtt.KeepAliveTimeout, "nothing was received for one and a half times the keep-alive")

// read is the connection's one lasting goroutine.
func (c *conn) read() {
	defer c.finishReading()
	c.broker.mu.Lock()
	open := !c.closing
	c.broker.mu.Unlock()
	for open {
		open = c.handleRead(c.fill())
	}
}

// fill waits for a whole packet. A large one that is still arriving, over a
// slow link, is not silence: its sender has no way to ping meanwhile.
func (c *conn) fill() error {
	const minProgressBytes = 1024
	for {
		before := c.reader.Buffered()
		c.renewDeadline()
		err := c.reader.Fill()
		if err == nil || !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if c.reader.Buffered() < before+minProgressBytes {
			return errSilent
		}
	}
}

// renewDeadline enforces the keep-alive [MQTT-3.1.2-22]. The slack spares a busy connection most timer updates.
func (c *conn) renewDeadline() {
	const slack = 100 * time.Millisecond
	if allowed := c.keepalive * 3 / 2; allowed != 0 && time.Until(c.readDeadline) < allowed {
		c.readDeadline = time.Now().Add(allowed + slack)
		_ = c.socket.SetReadDeadline(c.readDeadline) // the read reports a closed socket
	}
}

// handleRead handles all the packets of one read under one lock and in one commit.
func (c *conn) handleRead(err error) (open bool) {
	batch := c.broker.Begin()
	packets := 0
	for ; err == nil && !c.closing; packets++ {
		frame, ok := c.reader.Next()
		if !ok {
			break
		}
		err = c.handle(batch, frame)
	}
	if err != nil {
		c.close(batch, err)
	}
	batch.touch(c) // last, so that subscribers are served first and one log write covers both
	open = !c.closing
	drained := c.pauseReader()
	c.commitAndSend(batch, packets)
	if drained != nil {
		return c.awaitDrained(drained)
	}
	return open
}

func (c *conn) handle(batch *Batch, frame mqtt.Frame) error {
	c.broker.counters.packetsReceived++
	c.broker.counters.bytesReceived += uint64(frame.Size)
	switch frame.Type {
	case mqtt.PUBLISH:
		return c.onPublish(batch, frame)
	case mqtt.PUBACK, mqtt.PUBREC, mqtt.PUBCOMP:
		return c.onAck(batch, frame)
	case mqtt.PUBREL:
		return c.onPubrel(batch, frame)
	case mqtt.SUBSCRIBE:
		return c.onSubscribe(batch, frame)
	case mqtt.UNSUBSCRIBE:
		return c.onUnsubscribe(batch, frame)
	case mqtt.PINGREQ:
		return c.onPing(batch, frame)
	case mqtt.DISCONNECT:
		return c.onDisconnect(batch, frame)
	}
	return refusal(mqtt.ProtocolError, frame.Type.String()+" is not expected from a connected client") // [MQTT-3.1.0-2]
}

func (c *conn) onPing(batch *Batch, frame mqtt.Frame) error {
	if err := c.decoder.Ping(frame); err != nil {
		return err
	}
	c.reply(batch, atOnce, mqtt.AppendPing(c.buffer(), mqtt.PINGRESP))
	return nil
}

func (c *conn) onDisconnect(batch *Batch, frame mqtt.Frame) error {
	packet, err := c.decoder.Disconnect(frame)
	if err != nil {
		return err
	}
	s := c.session
	if expiry := packet.Properties.SessionExpirySeconds; expiry != nil {
		capped := c.broker.settings.capExpiry(*expiry, c.version)
		if s.expirySeconds == 0 && capped != 0 {
			return refusal(mqtt.ProtocolError, "DISCONNECT cannot give an expiry to a session that had none")
		}
		s.expirySeconds = capped
	}
	if packet.Reason == mqtt.Success {
		batch.setWill(s, nil) // [MQTT-3.14.4-3]
	}
	return errGoodbye
}

// pauseReader bounds the replies owed to a client that sends without reading.
func (c *conn) pauseReader() <-chan struct{} {
	if c.closing || c.out == nil || c.out.replyBytes < maxReplyBytes {
		return nil
	}
	c.drained = make(chan struct{})
	return c.drained
}

func (c *conn) resumeReader() {
	if c.drained != nil {
		close(c.drained)
		c.drained = nil
	}
}

func (c *conn) awaitDrained(drained <-chan struct{}) (open bool) {
	var silence <-chan time.Time
	if c.keepalive != 0 {
		silence = time.After(c.keepalive * 3 / 2)
	}
	select {
	case <-drained:
		return true
	case <-silence:
		return c.handleRead(errSilent)
	}
}
