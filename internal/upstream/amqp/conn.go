package amqp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"holdfast/internal/config"
	"holdfast/outbox"
	"holdfast/router"
)

const (
	window = 1024
	// maxUnconfirmed leaves room for QoS 0, which is confirmed too but is outside the outbox's window.
	maxUnconfirmed = 2 * window
	closeTimeout   = time.Second
)

// ErrClosed is the error of a connection that we ended ourselves.
var ErrClosed = errors.New("the connection is closed")

var _ outbox.Link = (*Conn)(nil)

// Conn is one connection to RabbitMQ, with one channel in confirm mode.
type Conn struct {
	socket     net.Conn
	connection *amqp091.Connection
	channel    *amqp091.Channel
	exchange   string
	limits     limits
	timeout    time.Duration
	// omitted names the user properties that are not sent.
	omitted []string

	// ctx is cancelled, with the cause, when the connection ends; done is closed
	// once its goroutines have too.
	ctx    context.Context
	cancel context.CancelCauseFunc
	done   chan struct{}
	// blocked is RabbitMQ's reason while it has stopped reading. Only watch sets it.
	blocked atomic.Pointer[string]

	sequence int64 // belongs to Send
	// slots holds a token for each message from Send until its result, so
	// unconfirmed, which has the same capacity, never blocks Send.
	slots       chan struct{}
	unconfirmed chan published
	confirms    chan []outbox.Confirm

	// returns has room for every unconfirmed message: the library drops a return that has to wait.
	returns chan amqp091.Return
	// returned holds RabbitMQ's reason by sequence number. It belongs to confirmLoop.
	returned map[int64]string
}

// published is a message that awaits its confirm.
type published struct {
	confirmation *amqp091.DeferredConfirmation
	sequence     int64
	token        uint64
	bodyBytes    int
	qos          byte
}

func start(socket net.Conn, connection *amqp091.Connection, channel *amqp091.Channel, session *config.Session, timeout time.Duration) *Conn {
	c := &Conn{
		socket: socket, connection: connection, channel: channel, exchange: session.AMQP.Exchange, timeout: timeout,
		omitted:     session.OmittedProperties(),
		limits:      limits{frameBytes: connection.Config.FrameSize, messageBytes: session.MaxPacketSize},
		done:        make(chan struct{}),
		slots:       make(chan struct{}, maxUnconfirmed),
		unconfirmed: make(chan published, maxUnconfirmed),
		confirms:    make(chan []outbox.Confirm, 1),
		returns:     channel.NotifyReturn(make(chan amqp091.Return, maxUnconfirmed)),
		returned:    map[int64]string{},
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	closes := channel.NotifyClose(make(chan *amqp091.Error, 1))
	blocks := connection.NotifyBlocked(make(chan amqp091.Blocking, 8))

	var workers sync.WaitGroup
	workers.Go(func() { c.watch(closes, blocks) })
	workers.Go(c.confirmLoop)
	go func() {
		workers.Wait()
		close(c.done)
	}()
	return c
}

// Window is the most messages that the outbox may have unconfirmed.
func (c *Conn) Window() int { return window }

// Send publishes a message. Call it from one goroutine.
func (c *Conn) Send(token uint64, m *router.Message) error {
	sent := *m
	for _, name := range c.omitted {
		sent.Properties = sent.Properties.WithoutUser(name)
	}
	key, content, err := convert(&sent, c.limits, time.Now())
	if err != nil {
		return err
	}
	if err := c.awaitSlot(); err != nil {
		return err
	}
	c.sequence++
	content.Headers[sequenceHeader] = c.sequence
	// Not NotifyPublish: it reports an early nack as an ack when a multiple ack follows.
	const mandatory, immediate = true, false
	confirmation, err := c.channel.PublishWithDeferredConfirm(c.exchange, key, mandatory, immediate, content)
	if err != nil {
		select {
		case <-c.ctx.Done(): // with RabbitMQ's reason
		case <-time.After(closeTimeout):
			c.end(err)
		}
		return c.Err()
	}
	c.unconfirmed <- published{confirmation: confirmation, sequence: c.sequence, token: token, bodyBytes: len(m.Payload), qos: m.QoS}
	return nil
}

func (c *Conn) awaitSlot() error {
	if len(c.slots) < cap(c.slots) { // only Send adds
		c.slots <- struct{}{}
		return c.Err()
	}
	select {
	case c.slots <- struct{}{}:
	case <-c.ctx.Done():
	case <-time.After(c.timeout):
		c.end(outbox.ErrStalled)
	}
	return c.Err()
}

// Flush has nothing to write, since Send does not buffer.
func (c *Conn) Flush() error { return c.Err() }

// Confirms yields RabbitMQ's results, and is closed when the connection has ended.
func (c *Conn) Confirms() <-chan []outbox.Confirm { return c.confirms }

// Blocked returns why RabbitMQ has stopped reading from us, such as "low on memory", or "".
func (c *Conn) Blocked() string {
	if reason := c.blocked.Load(); reason != nil {
		return *reason
	}
	return ""
}

// Done is closed when the connection and its goroutines have ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err returns why the connection ended, or nil while it lives.
func (c *Conn) Err() error { return context.Cause(c.ctx) }

// Close ends the connection without waiting. Unconfirmed messages stay in the outbox.
func (c *Conn) Close() { c.cancel(ErrClosed) }

func (c *Conn) end(cause error) {
	if reason := c.Blocked(); reason != "" {
		cause = fmt.Errorf("RabbitMQ blocks publishers (%s): %w", reason, cause)
	}
	c.cancel(cause)
}

// watch follows the connection's state, and closes it at the end.
func (c *Conn) watch(closes <-chan *amqp091.Error, blocks <-chan amqp091.Blocking) {
	for c.Err() == nil {
		select {
		case <-c.ctx.Done():
		case reason := <-closes:
			if reason == nil {
				reason = amqp091.ErrClosed
			}
			c.end(fmt.Errorf("the connection to RabbitMQ ended: %w", reason))
		case block, open := <-blocks:
			if !open {
				blocks = nil
			} else {
				c.blocked.Store(&block.Reason)
			}
		}
	}
	abort := time.AfterFunc(closeTimeout, func() { _ = c.socket.Close() })
	defer abort.Stop()
	_ = c.connection.Close()
	_ = c.socket.Close()
}
