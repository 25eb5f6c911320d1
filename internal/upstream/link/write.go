package link

import (
	"cmp"
	"fmt"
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
	// lastWordsTimeout lets the reader find what the broker said before it hung up.
	lastWordsTimeout = 250 * time.Millisecond
)

// output is what waits for the writer. Conn.mu guards it.
type output struct {
	bytes []byte
	// accepted are confirmed once bytes is written, where the broker has no QoS 1.
	accepted []outbox.Confirm
	// replies counts the packets in bytes that the reader added.
	replies int
	// sealed means that nothing more may be added.
	sealed bool

	wake chan struct{}
	room sync.Cond

	// finished is closed when the writer stops; complete then says that it wrote everything.
	finished chan struct{}
	complete bool
}

func (o *output) flush() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

func (o *output) seal() {
	o.sealed = true
	o.room.Broadcast()
	o.flush()
}

func (c *Conn) closedErr() error { return cmp.Or(c.Err(), ErrClosed) }

// enqueue hands a control packet to the writer, without waiting.
func (c *Conn) enqueue(packet []byte, last bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.output.sealed {
		return c.closedErr()
	}
	c.output.bytes = append(c.output.bytes, packet...)
	c.output.flush()
	if last {
		c.output.seal()
	}
	return nil
}

func (c *Conn) writeLoop() {
	defer close(c.output.finished)
	var batch []byte
	for sealed := false; !sealed; {
		<-c.output.wake
		if cap(batch) > 4*outputBytes {
			batch = nil
		}
		c.mu.Lock()
		batch, c.output.bytes = c.output.bytes, batch[:0]
		accepted := c.output.accepted
		c.output.accepted, c.output.replies, sealed = nil, 0, c.output.sealed
		c.output.room.Broadcast()
		c.mu.Unlock()

		if err := c.write(batch); err != nil {
			c.failWrite(err)
			return
		}
		c.confirm(accepted)
	}
	c.output.complete = true
}

func (c *Conn) write(batch []byte) error {
	for chunk := range slices.Chunk(batch, writeBytes) {
		if _, err := c.stream.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}

func (c *Conn) failWrite(err error) {
	if forbidden := c.options.MayWrite(); forbidden != nil {
		c.end(forbidden)
		return
	}
	c.awaitEnd(lastWordsTimeout)
	c.end(fmt.Errorf("writing to the broker: %w", err))
}
