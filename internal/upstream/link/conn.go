package link

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/outbox"
)

// peerCloseTimeout is how long Disconnect waits for the broker to close first.
const peerCloseTimeout = 2 * time.Second

// Conn is a connection. It is safe for concurrent use, and is an outbox.Link.
type Conn struct {
	// These are set before Dial returns. Only readLoop uses reader after that.
	options Options
	granted Granted
	carrier
	reader  *mqtt.Reader
	decoder mqtt.Decoder
	control control

	// ctx is cancelled, with the cause, when the connection ends; done is closed
	// once its goroutines have too.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
	done    chan struct{}

	// handler and onRelease are set once, before started is closed.
	start     sync.Once
	started   chan struct{}
	handler   func([]Delivery)
	onRelease func(packetIDs []uint16)
	// disconnecting is set once Disconnect begins. Deliveries are ignored from then on.
	disconnecting atomic.Bool

	// window holds a token for each unacknowledged publish. A token is put in
	// before the publish gets its packet ID, and taken out with the answer.
	window chan struct{}
	// confirms holds at most one batch. confirmsMu makes taking it out, adding to
	// it and putting it back one step, so that a sender never blocks.
	confirmsMu sync.Mutex
	confirms   chan []outbox.Confirm

	mu        sync.Mutex // guards what follows; never held across I/O
	output    output
	exchanges exchanges
	inbound   inbound
	aliases   aliases
	pings     pings
}

// control is the part of a session that differs between protocol versions.
type control interface {
	connect() error
	subscribe(ctx context.Context, s Subscription) (mqtt.Reason, error)
	unsubscribe(ctx context.Context, filter string) (mqtt.Reason, error)
	// disconnect queues the last packet.
	disconnect(how Goodbye) error
	// wait returns when its goroutines have ended, after the connection.
	wait()
}

func newConn(o Options, t carrier) *Conn {
	c := &Conn{
		options: o, carrier: t,
		reader:  mqtt.NewReader(t.stream, maxConnackBytes),
		decoder: mqtt.Decoder{Version: o.Version, FromServer: true, AllowInvalidUTF8: true},
		done:    make(chan struct{}), started: make(chan struct{}),
		confirms: make(chan []outbox.Confirm, 1),
		output:   output{wake: make(chan struct{}, 1), finished: make(chan struct{})},
		inbound:  inbound{unreleased: map[uint16]bool{}},
		pings:    pings{changed: make(chan struct{})},
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.output.notFull.L = &c.mu
	c.reader.KeepBuffer()
	c.reader.IgnoreStrayFlags()
	c.output.linger.limit = o.Linger
	if c.control = (control311{c}); o.Version == mqtt.V5 {
		c.control = newPahoControl(c)
	}
	return c
}

// Granted returns what the CONNACK said.
func (c *Conn) Granted() Granted { return c.granted }

// Start begins reading. Until then the broker's packets wait in the socket, so
// call it before Subscribe, Unsubscribe, Publish or Send.
//
// The handler gets the deliveries of each read, in order, on the goroutine that
// also reads the broker's answers: it must not wait for any. The slice and all
// that it points to, topics included, are valid only during the call. A nil
// handler leaves every delivery unacknowledged. Only the first Start counts.
func (c *Conn) Start(handler func([]Delivery)) {
	c.start.Do(func() {
		c.handler = handler
		close(c.started)
	})
}

// Done is closed when the connection has ended and the handler has returned for the last time.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err returns why the connection ended, or nil while it lives.
func (c *Conn) Err() error { return context.Cause(c.ctx) }

// Close drops the connection, with whatever is unwritten, and does not wait:
// the handler may call it. The broker publishes our will.
func (c *Conn) Close() { c.end(ErrClosed) }

// Disconnect writes all that is queued, acknowledgements included, then
// DISCONNECT, and waits briefly for the broker to hang up, because closing a socket
// with unread data can discard what we wrote. It returns after Done, so the
// handler must not call it. An error means that not everything was written.
func (c *Conn) Disconnect(ctx context.Context, how Goodbye) error {
	defer func() { <-c.done }()
	defer c.Close()
	defer context.AfterFunc(ctx, c.Close)()

	c.Start(nil)
	if !c.disconnecting.Swap(true) {
		if err := c.control.disconnect(how); err != nil {
			return err
		}
	}
	<-c.output.finished
	if !c.output.complete {
		<-c.ctx.Done()
		return c.Err()
	}
	if how.WithWill && c.options.Version != mqtt.V5 { // no DISCONNECT has told the broker to hang up
		_ = c.socket.closeWrite()
	}
	c.awaitEnd(peerCloseTimeout)
	return nil
}

func (c *Conn) awaitEnd(limit time.Duration) {
	select {
	case <-c.ctx.Done():
	case <-time.After(limit):
	}
}

// end records the first cause and stops all I/O.
func (c *Conn) end(cause error) {
	c.cancel(cause)
	_ = c.socket.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.output.close()
}

// finish waits for the end, then releases everyone who waits for an answer.
func (c *Conn) finish() {
	c.workers.Wait()
	c.mu.Lock()
	c.exchanges.failAll()
	c.mu.Unlock()
	c.control.wait()
	_ = c.stream.Close()
	c.reader.Release()
	close(c.confirms)
	close(c.done)
}
