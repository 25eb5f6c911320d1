package listener

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"holdfast/internal/mqtt/wsdeflate"
)

const (
	maxUpgradeBytes = 32 << 10
	goodbyeTimeout  = time.Second
)

var acceptOptions = websocket.AcceptOptions{
	Subprotocols: []string{"mqtt", "mqttv3.1"}, // [MQTT-6.0.0-4]
	// Pages of any origin may connect, as with other brokers: MQTT clients
	// authenticate in CONNECT, not with the browser's cookies.
	InsecureSkipVerify: true,
}

// webSocketConn is the byte stream inside a WebSocket, on any URL path.
// Deadlines are those of the connection below, so that a read that times out
// still leaves room to write a DISCONNECT.
type webSocketConn struct {
	net.Conn

	// compression is nil unless the listener offers it.
	compression *compression

	upgrade    sync.Once
	upgradeErr error
	stream     net.Conn
	upgraded   atomic.Bool

	closing atomic.Bool
	reading sync.Mutex    // guards what follows
	arrived *bufio.Reader // what stream reads from
	readErr error
}

func (c *webSocketConn) Read(p []byte) (int, error) {
	if c.upgrade.Do(c.handshake); c.upgradeErr != nil {
		return 0, c.upgradeErr
	}
	if c.compression.agreed() {
		return c.compression.Read(p)
	}
	c.reading.Lock()
	defer c.reading.Unlock()
	if c.closing.Load() {
		return 0, net.ErrClosed
	}
	if c.readErr != nil {
		return 0, c.readErr
	}
	// The library cannot resume a read that fails inside a frame. So wait here,
	// where a timeout does no harm, and ask it only for what has arrived.
	if _, err := c.arrived.Peek(1); err != nil {
		return 0, err
	}
	count, err := c.stream.Read(p[:min(len(p), c.arrived.Buffered())])
	if c.readErr = err; err != nil {
		return 0, err // the bytes that come with an error are still masked
	}
	return count, nil
}

func (c *webSocketConn) Write(p []byte) (int, error) {
	if c.upgrade.Do(c.handshake); c.upgradeErr != nil {
		return 0, c.upgradeErr
	}
	if c.compression.agreed() {
		return c.compression.writer.Load().Write(p)
	}
	return c.stream.Write(p)
}

// Close sends a close frame, without waiting for the peer's.
func (c *webSocketConn) Close() error {
	c.compression.stop()
	if !c.upgraded.Load() {
		return c.Conn.Close()
	}
	c.closing.Store(true)
	_ = c.SetWriteDeadline(time.Now().Add(goodbyeTimeout))
	_ = c.Conn.SetReadDeadline(time.Now())
	if c.compression.agreed() {
		<-c.compression.done
	}
	c.reading.Lock()
	defer c.reading.Unlock()
	_ = c.stream.Close() // it closes the connection below, then reports the missing answer
	return nil
}

func (c *webSocketConn) handshake() {
	reader := bufio.NewReader(io.LimitReader(c.Conn, maxUpgradeBytes))
	first, err := reader.Peek(1)
	if err != nil {
		c.upgradeErr = err
		return
	}
	if first[0] < 'A' || first[0] > 'Z' { // MQTT or TLS, which would wait for an answer
		c.upgradeErr = errors.New("the client did not start with HTTP, and this listener needs WebSocket")
		return
	}
	request, err := http.ReadRequest(reader)
	if err != nil {
		c.upgradeErr = withoutRequestText(err)
		return
	}
	response := &upgradeResponse{conn: c.Conn, reader: reader, header: http.Header{}}
	options := acceptOptions
	if c.compression != nil {
		options.CompressionMode, response.conn = websocket.CompressionContextTakeover, watchedConn{c.Conn, &c.compression.cut}
	}
	socket, err := websocket.Accept(response, request, &options)
	if err != nil {
		response.body.WriteString("This port serves MQTT over WebSocket.\n")
		_ = response.send()
		c.upgradeErr = errors.New("the HTTP request is not a WebSocket upgrade")
		return
	}
	// A text frame ends the connection [MQTT-6.0.0-1].
	c.stream = websocket.NetConn(context.Background(), socket, websocket.MessageBinary)
	c.arrived = reader
	if writer := wsdeflate.NewWriter(c.Conn, wsdeflate.Server, response.header); writer != nil {
		c.compression.writer.Store(writer)
		_ = c.Conn.SetReadDeadline(time.Time{}) // the pipe has it too
		go c.compression.inflate(c.stream)
	}
	c.upgraded.Store(true)
}

// withoutRequestText keeps the URL and the headers, which can hold tokens, out of logs.
func withoutRequestText(err error) error {
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return err
	}
	return fmt.Errorf("the WebSocket upgrade is not an HTTP request of at most %d bytes", maxUpgradeBytes)
}

// upgradeResponse is as much of an HTTP server as websocket.Accept needs.
type upgradeResponse struct {
	conn   net.Conn
	reader *bufio.Reader
	status int
	header http.Header
	body   bytes.Buffer
}

func (r *upgradeResponse) Header() http.Header         { return r.header }
func (r *upgradeResponse) WriteHeader(status int)      { r.status = status }
func (r *upgradeResponse) Write(p []byte) (int, error) { return r.body.Write(p) }

// Hijack hands the reader over. Accept points it back at the connection, past the size limit.
func (r *upgradeResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return r.conn, bufio.NewReadWriter(r.reader, bufio.NewWriter(r.conn)), r.send()
}

func (r *upgradeResponse) send() error {
	var out bytes.Buffer
	fmt.Fprintf(&out, "HTTP/1.1 %d %s\r\n", r.status, http.StatusText(r.status))
	_ = r.header.Write(&out)
	out.WriteString("\r\n")
	out.Write(r.body.Bytes())
	_, err := r.conn.Write(out.Bytes())
	return err
}
