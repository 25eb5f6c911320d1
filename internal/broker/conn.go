package broker

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/broker/listener"
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
)

// lingerTimeout is how long a closing connection has to take its last packets.
const lingerTimeout = 5 * time.Second

var errGoodbye = errors.New("the client sent DISCONNECT")

// conn is one client's connection. The broker's lock guards it, except where noted.
type conn struct {
	broker   *Broker
	socket   net.Conn
	endpoint *config.Listener

	// Only the reader uses these.
	reader       *mqtt.Reader
	decoder      mqtt.Decoder
	readDeadline time.Time

	// Only the pump uses these.
	direct *directWriter // nil unless the socket is plain TCP
	broken bool

	// The handshake sets these.
	serial           uint64 // counts the accepted connections from 1
	clientID         string
	identity         identity
	version          mqtt.Version
	bridge           bool
	wantsProblemInfo bool
	keepalive        time.Duration
	maxPacketBytes   int // the client's limit
	session          *session

	aliases    topicAliases
	unreleased int // QoS 2 publishes on this connection that await PUBREL

	cursor     uint64 // the next queue index to send
	resumeEnd  uint64 // entries below this index may have begun on an earlier connection
	window     window
	backlog    backlog
	retryTimer *time.Timer

	out     *output
	hold    hold          // what the replies of the current batch wait for
	drained chan struct{} // set while the reader waits for the pump to take its replies
	touched bool
	pumping bool

	largestOutputBytes int

	reprieve    *reprieve
	closing     bool
	cause       error
	departed    chan struct{} // set while another connection waits for this one's client ID
	lingerTimer *time.Timer
	halvesDone  atomic.Int32 // the reader and the pump
}

func newConn(b *Broker, socket net.Conn, endpoint *config.Listener) *conn {
	return &conn{broker: b, socket: socket, endpoint: endpoint, direct: newDirectWriter(socket)}
}

// close parts the connection from its session at once. The socket stays open
// a moment longer, for the replies already earned and the reason.
func (c *conn) close(batch *Batch, cause error) {
	if c.closing {
		return
	}
	b := c.broker
	c.closing, c.cause = true, cause
	b.counters.closed[closeKindOf(cause)]++
	c.sayWhy(batch, cause)
	batch.touch(c)
	c.lingerTimer = time.AfterFunc(lingerTimeout, func() { listener.Abort(c.socket) })
	c.resumeReader()
	if c.departed != nil {
		close(c.departed)
	}
	if c.retryTimer != nil {
		c.retryTimer.Stop()
	}
	if s := c.session; s != nil {
		b.connected--
		b.counters.lost[discardedAbsent] += uint64(len(c.backlog.items))
		s.conn, s.resumeFrom = nil, c.window.oldestOr(c.cursor)
		c.backlog = backlog{}
		batch.leave(s)
	}
}

func (c *conn) sayWhy(batch *Batch, cause error) {
	const shortestConnackBytes = 5
	var told *mqtt.Error
	if !errors.As(cause, &told) || c.version == 0 || c.maxPacketBytes < shortestConnackBytes || c.session != nil && c.version != mqtt.V5 {
		return
	}
	properties := mqtt.Properties{ReasonString: c.reasonString(told.Detail)}
	if c.session == nil {
		connack := mqtt.Connack{Reason: told.Reason, Properties: properties}
		c.reply(batch, atOnce, connack.Append(c.buffer(), c.version))
		return
	}
	disconnect := mqtt.Disconnect{Reason: told.Reason, Properties: properties}
	c.reply(batch, atOnce, disconnect.Append(c.buffer(), c.version))
}

// reasonString leaves out a text that would make its packet too large [MQTT-3.14.2-3].
func (c *conn) reasonString(text string) string {
	const restOfPacketBytes = 12
	if len(text)+restOfPacketBytes > c.maxPacketBytes {
		return ""
	}
	return text
}

// finishReading discards input until the client hangs up: closing a socket
// with unread bytes resets it, which can destroy what was last sent.
func (c *conn) finishReading() {
	c.reader.Release()
	_, _ = io.Copy(io.Discard, c.socket)
	c.finishHalf()
}

func (c *conn) finishWriting() {
	// Once the client sees the close, a crash must not bring back its will or the messages it acknowledged.
	_ = c.broker.log.Wait(c.broker.log.End(), durability.Written) // the runtime reports a failed log
	if half, ok := c.socket.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		c.socket.Close()
	}
	c.finishHalf()
}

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
	b.mu.Unlock()
	b.running.Done()
}

func (c *conn) logClose() {
	const maxLoggedIDBytes = 128
	kind, level := closeKindOf(c.cause), hclog.Info
	failedHandshake := c.session == nil && kind == closedByNetwork && !errors.Is(c.cause, io.EOF) && !errors.Is(c.cause, syscall.ECONNRESET)
	if kind.isRoutine() && !failedHandshake {
		level = hclog.Debug
	}
	if logger := c.broker.logger; level >= logger.GetLevel() {
		id := c.clientID[:min(len(c.clientID), maxLoggedIDBytes)]
		logger.Log(level, "connection closed", "client_id", hclog.Quote(id), "address", c.socket.RemoteAddr().String(), "reason", c.cause)
	}
}
