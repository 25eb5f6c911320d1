package broker

import (
	"container/list"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/internal/broker/listener"
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
)

// lingerTimeout is how long a closing connection has to take its last packets.
const lingerTimeout = 5 * time.Second

var errDisconnect = errors.New("the client sent DISCONNECT")

// conn is one client's connection: what its parts share, and its end.
type conn struct {
	// These never change.
	broker   *Broker
	socket   net.Conn
	endpoint *config.Listener
	closed   chan struct{} // closed when closing is set

	reader   reader
	receiver receiver
	sender   sender
	writer   writer

	// The handshake sets these, and all have their last value once session is set, under
	// the broker's lock. The exception is identity.credential, which a reload renews under it.
	serial           uint64 // counts the accepted connections from 1
	clientID         string
	identity         identity
	version          mqtt.Version
	bridge           bool
	wantsProblemInfo bool
	keepalive        time.Duration
	maxPacketBytes   int      // the client's limit
	session          *session // stays set after close, when the session may have another connection

	// The broker's lock guards these.
	touched                   bool // it is in Batch.touched
	closing                   bool // once set, cause and lingerTimer are too, and never change
	cause                     error
	lingerTimer               *time.Timer
	departed                  chan struct{} // set while another connection waits for this one's client ID
	place                     *list.Element // in a list of Broker.sockets, since placedAt, or nil
	placedAt                  time.Time
	socketBytes, chargedBytes int64 // see recharge
	inputStall, outputStall   stallCount

	halvesDone atomic.Int32 // of the reader and the writer; the second closes the socket
}

func newConn(b *Broker, socket net.Conn, endpoint *config.Listener) *conn {
	c := &conn{broker: b, socket: socket, endpoint: endpoint, closed: make(chan struct{})}
	c.reader.input.conn = c
	c.reader.conn, c.receiver.conn, c.sender.conn, c.writer.conn = c, c, c, c
	c.writer.direct = newDirectWriter(socket)
	return c
}

// close parts the connection from its session at once. The socket stays open
// a moment longer, for the replies already earned and the reason.
func (c *conn) close(batch *Batch, cause error) {
	if c.closing {
		return
	}
	b := c.broker
	c.closing, c.cause = true, cause
	close(c.closed)
	b.sockets.move(c, &b.sockets.leaving)
	b.counters.closed[closeKindOf(cause)]++
	c.reportClose()
	c.sendCloseReason(batch, cause)
	batch.touch(c)
	c.lingerTimer = time.AfterFunc(lingerTimeout, func() { listener.Abort(c.socket) })
	c.reader.resume()
	if c.departed != nil {
		close(c.departed)
	}
	if s := c.session; s != nil {
		b.connected--
		c.sender.stop(batch)
		s.conn = nil
		if c.wasCutOff() {
			s.interrupt(batch)
		} else {
			s.leave(batch)
		}
	}
}

func (c *conn) sendCloseReason(batch *Batch, cause error) {
	const shortestConnackBytes = 5
	var told *mqtt.Error
	if !errors.As(cause, &told) || c.version == 0 || c.maxPacketBytes < shortestConnackBytes || c.session != nil && c.version != mqtt.V5 {
		return
	}
	properties := mqtt.Properties{ReasonString: c.reasonString(told.Detail)}
	if c.session == nil {
		connack := mqtt.Connack{Reason: told.Reason, Properties: properties}
		c.writer.reply(batch, atOnce, connack.Append(c.writer.buffer(), c.version))
		return
	}
	disconnect := mqtt.Disconnect{Reason: told.Reason, Properties: properties}
	c.writer.reply(batch, atOnce, disconnect.Append(c.writer.buffer(), c.version))
}

// reasonString leaves out a text that would make its packet too large [MQTT-3.14.2-3].
func (c *conn) reasonString(text string) string {
	const restOfPacketBytes = 12
	if len(text)+restOfPacketBytes > c.maxPacketBytes {
		return ""
	}
	return text
}

// finishHalf takes the lock.
func (c *conn) finishHalf() {
	if c.halvesDone.Add(1) < 2 {
		return
	}
	b := c.broker
	c.socket.Close()
	c.lingerTimer.Stop()
	c.logClose()
	b.mu.Lock()
	delete(b.conns, c)
	b.sockets.move(c, nil)
	c.charge(0)
	b.mu.Unlock()
	b.running.Done()
}

func (c *conn) logClose() {
	kind, level := closeKindOf(c.cause), hclog.Info
	failedHandshake := c.session == nil && kind == closedByNetwork && !errors.Is(c.cause, io.EOF) && !errors.Is(c.cause, syscall.ECONNRESET)
	if kind.isRoutine() && !failedHandshake {
		level = hclog.Debug
	}
	if logger := c.broker.logger; level >= logger.GetLevel() {
		logger.Log(level, "connection closed", "client_id", hclog.Quote(clip(c.clientID)), "user", hclog.Quote(clip(c.identity.username)),
			"address", c.socket.RemoteAddr().String(), "reason", c.cause)
	}
}

// fail ends the connection for a fault of the log's. It takes the lock.
func (c *conn) fail(err error) {
	batch := c.broker.Begin()
	c.close(batch, fmt.Errorf("%w: %w", refusal(mqtt.UnspecifiedError, "the broker cannot use its log"), err))
	batch.Commit()
}
