package link

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"holdfast/outbox"
)

const (
	// outputBytes is how much may be queued before Send waits.
	outputBytes = 256 << 10
	// writeBytes keeps WebSocket messages below the limits of cloud brokers.
	writeBytes = 64 << 10
	// finalPacketTimeout is how long a failing connection waits for one last
	// DISCONNECT: the broker's, which says why it hung up, or our own to be written.
	finalPacketTimeout = 250 * time.Millisecond
)

// output is what waits for the writer. Conn.mu guards it.
type output struct {
	bytes []byte
	// accepted holds the confirmations of QoS 1 messages in bytes that went at
	// QoS 0, the broker's limit. No PUBACK will come, so the writer reports them.
	accepted []outbox.Confirm
	// replies counts the packets in bytes that the reader added, up to maxReplies.
	replies int
	// closed means that nothing more may be added.
	closed bool
	linger linger

	// wake holds a token whenever the writer has work. It needs no lock.
	wake chan struct{}
	// notFull is signalled when bytes is emptied or closed is set.
	notFull sync.Cond

	// finished is closed when the writer stops. Only then may complete be read,
	// without the lock: it says that everything was written.
	finished chan struct{}
	complete bool
}

func (o *output) flush() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

func (o *output) close() {
	o.linger.written() // its timer would outlive the connection
	o.closed = true
	o.notFull.Broadcast()
	o.flush()
}

func (c *Conn) closedErr() error { return cmp.Or(c.Err(), ErrClosed) }

// enqueue hands a control packet to the writer, without waiting.
func (c *Conn) enqueue(packet []byte, last bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.output.closed {
		return c.closedErr()
	}
	c.output.bytes = append(c.output.bytes, packet...)
	c.output.flush()
	if last {
		c.output.close()
	}
	return nil
}

func (c *Conn) writeLoop() {
	defer close(c.output.finished)
	var batch []byte
	write := c.writeLogin
	for closed := false; !closed; write = c.write {
		<-c.output.wake
		if cap(batch) > 4*outputBytes {
			batch = nil
		}
		c.mu.Lock()
		batch, c.output.bytes = c.output.bytes, batch[:0]
		accepted := c.output.accepted
		c.output.accepted, c.output.replies, closed = nil, 0, c.output.closed
		c.output.linger.written()
		c.output.notFull.Broadcast()
		c.mu.Unlock()

		if err := write(batch); err != nil {
			c.failWrite(err)
			return
		}
		c.confirm(accepted)
	}
	c.output.complete = true
}

// writeLogin writes the first batch, which is CONNECT.
func (c *Conn) writeLogin(batch []byte) error {
	if c.compressor == nil {
		return c.write(batch)
	}
	_, err := c.compressor.WriteSecret(batch)
	return err
}

func (c *Conn) write(batch []byte) error {
	out := io.Writer(c.stream)
	if c.compressor != nil {
		out = c.compressor
	}
	for chunk := range slices.Chunk(batch, writeBytes) {
		if _, err := out.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}

// forbiddenError is an error of MayWrite, which says nothing about the broker or a message.
type forbiddenError struct{ error }

func (e forbiddenError) Unwrap() error { return e.error }

// markForbidden takes a MayWrite that may be nil.
func markForbidden(mayWrite func() error) func() error {
	if mayWrite == nil {
		return func() error { return nil }
	}
	return func() error {
		if err := mayWrite(); err != nil {
			return forbiddenError{err}
		}
		return nil
	}
}

func (c *Conn) failWrite(err error) {
	if forbidden := c.options.MayWrite(); forbidden != nil {
		c.end(forbidden)
		return
	}
	c.awaitEnd(finalPacketTimeout)
	c.end(fmt.Errorf("writing to the broker: %w", err))
}
