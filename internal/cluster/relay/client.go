package relay

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"holdfast/internal/api/memory"
	"holdfast/internal/broker/listener"
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
)

const (
	// spareSockets is how far past max_connections clients are passed on, so that the leader can tell them why not.
	spareSockets = 1024
	// clusterFiles is how many descriptors are kept for Raft's files and the streams between members.
	clusterFiles = 32
	// lingerTimeout is how long one side has to close after the other has.
	lingerTimeout = 5 * time.Second
	// probeInterval is how often a silent client's stream gets an empty frame. If the client has
	// also stopped reading, only that write can find out that the broker has closed the stream.
	probeInterval    = time.Minute
	firstBufferBytes = 1 << 10
	// clientBytes is a client's goroutines, first buffers and stream to the leader, which is TLS.
	clientBytes = 56 << 10
	// buffersPercent is how much of max_memory the clients may hold for their buffers still to grow.
	buffersPercent = 25
	// maxRefusedBytes is the largest CONNECT that is read only to be refused.
	maxRefusedBytes = 16 << 10
	// staleAfter tells a client that gave up waiting from one that sent all it had and closed.
	staleAfter = 500 * time.Millisecond
)

// client is a connection that dialled this member.
type client struct {
	socket   net.Conn
	endpoint *config.Listener
	// ctx ends to disconnect the client.
	ctx        context.Context
	disconnect context.CancelFunc
	// Relay.mu guards these. greeted is set once the handshakes are over, and relayed once the leader has the client.
	greeted, relayed bool

	memory       *memory.Budget
	chargedBytes atomic.Int64
}

func (c *client) charge(bytes int64) {
	c.chargedBytes.Add(bytes)
	c.memory.Add(memory.Sessions, bytes)
}

// Admit takes a client to the leader's broker, be that here or elsewhere. It blocks no longer than that broker's Admit.
func (r *Relay) Admit(socket net.Conn, endpoint *config.Listener) {
	if broker := r.Broker(); broker != nil {
		broker.Admit(socket, endpoint)
		return
	}
	limits := r.Limits()
	r.mu.Lock()
	defer r.mu.Unlock()
	// Each takes two descriptors, and a member that ran out of them could not replicate.
	full := len(r.clients)-spareSockets >= limits.MaxConnections || 2*len(r.clients) >= listener.MaxSockets(clusterFiles)
	cost := clientBytes + listener.MemoryBytes(socket)
	full = full || r.memory.Used()+cost > r.memory.Share(memory.GrowthPercent)
	if full = full && endpoint.Address != config.InProcess; full {
		r.fullWarning.Do(func() {
			r.Logger.Warn("turning clients away; raise max_connections, max_memory or the open-file limit", "clients", len(r.clients))
		})
	}
	if full || r.life.Err() != nil {
		listener.Abort(socket)
		return
	}
	c := &client{socket: socket, endpoint: endpoint, memory: &r.memory}
	c.charge(cost)
	c.ctx, c.disconnect = context.WithCancel(r.life)
	r.clients[c] = struct{}{}
	r.running.Go(func() {
		r.serve(c, limits)
		c.charge(-c.chargedBytes.Load())
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.clients, c)
	})
}

func (r *Relay) serve(c *client, limits config.Broker) {
	defer c.disconnect()
	keep := context.AfterFunc(c.ctx, func() { listener.Abort(c.socket) })
	_ = c.socket.SetDeadline(time.Now().Add(limits.ConnectTimeout)) // the handshake reports a closed socket
	if err := listener.Handshake(c.socket); err != nil {
		if !errors.Is(err, io.EOF) && c.ctx.Err() == nil {
			r.Logger.Info("connection closed", "address", c.socket.RemoteAddr().String(), "reason", err)
		}
		return
	}
	_ = c.socket.SetDeadline(time.Time{})
	c.charge(clientBytes + listener.MemoryBytes(c.socket) - c.chargedBytes.Load()) // it may have agreed on compression
	r.mu.Lock()
	c.greeted = true
	r.mu.Unlock()

	// Nothing of MQTT is read before a broker is found, so that this member's own can still be the one.
	waiting, cancel := context.WithTimeout(c.ctx, min(leaderWait, limits.ConnectTimeout))
	defer cancel()
	for pause := firstPause; waiting.Err() == nil; pause = min(2*pause, longestPause) {
		if c.gaveUp() {
			return
		}
		if broker := r.Broker(); broker != nil && keep() {
			broker.Admit(c.socket, c.endpoint)
			return
		}
		leader, changed := r.Leader()
		if leader != "" && leader != r.NodeID && r.passTo(waiting, leader, c) {
			return
		}
		sleep(waiting, pause, changed)
	}
	if c.ctx.Err() == nil {
		r.refuse(c.socket, limits)
	}
}

// gaveUp reports whether the client went away while it waited for a leader, or for this member to thaw. It may be
// connected elsewhere by now, and its old CONNECT would take that connection over and publish its will.
func (c *client) gaveUp() bool { return listener.Abandoned(c.socket, staleAfter) }

// passTo returns false if the leader did not take the client while waiting lasted, and otherwise when the client has gone.
func (r *Relay) passTo(waiting context.Context, leader string, c *client) bool {
	term, cancel := r.WhileLeads(c.ctx, leader)
	defer cancel()
	inTime := context.AfterFunc(waiting, cancel)
	stream, err := r.Dial(term, leader)
	if err != nil {
		return false
	}
	context.AfterFunc(term, func() { listener.Abort(stream) })
	from := origin{
		Version: streamVersion, Member: r.NodeID,
		Listener: c.endpoint.Address, WebSocket: c.endpoint.WebSocket, UseIdentityAsUsername: c.endpoint.UseIdentityAsUsername,
		Address: c.socket.RemoteAddr().String(), CertificateName: listener.PeerName(c.socket),
	}
	var answer [1]byte
	if err = from.writeTo(stream); err == nil {
		_, err = io.ReadFull(stream, answer[:])
	}
	if err != nil || answer[0] != accepted || c.gaveUp() || !inTime() {
		return false
	}
	r.mu.Lock()
	c.relayed = true
	r.mu.Unlock()
	context.AfterFunc(term, c.disconnect)
	c.splice(stream, cancel)
	return true
}

// splice copies both ways until both have ended. Once one has, the other gets lingerTimeout before abort.
func (c *client) splice(stream net.Conn, abort func()) {
	sent := make(chan struct{})
	linger := time.AfterFunc(lingerTimeout, abort)
	linger.Stop()
	defer linger.Stop()
	go func() {
		defer close(sent)
		c.sendFrames(stream)
		linger.Reset(lingerTimeout)
	}()
	c.deliver(stream)
	linger.Reset(lingerTimeout)
	// Closing a socket with unread bytes resets it, which can destroy what was last sent.
	if listener.CloseWrite(c.socket) != nil {
		_ = c.socket.Close()
	}
	<-sent
}

func (c *client) sendFrames(stream io.Writer) {
	socket, frame := c.socket, make([]byte, lengthBytes+firstBufferBytes)
	send := func(length, bytes int) error {
		binary.BigEndian.PutUint16(frame, uint16(length))
		_, err := stream.Write(frame[:lengthBytes+bytes])
		return err
	}
	_ = socket.SetReadDeadline(time.Now().Add(probeInterval)) // the read reports a closed socket
	for {
		count, err := socket.Read(frame[lengthBytes:])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = socket.SetReadDeadline(time.Now().Add(probeInterval))
		}
		if (count > 0 || err == nil) && send(count, count) != nil {
			return
		}
		if errors.Is(err, net.ErrClosed) || errors.Is(err, io.ErrClosedPipe) {
			return // this member closed it, and the client may well be alive
		} else if err != nil {
			_ = send(hungUp, 0) // if the stream is gone, so is the broker's connection
			return
		}
		frame = c.grown(frame, lengthBytes+count)
	}
}

// deliver reads the stream to its end even if the client has gone, or the
// leader would lose the frames that it has not read yet to a reset.
func (c *client) deliver(stream io.Reader) {
	var socket io.Writer = c.socket
	for buffer := make([]byte, firstBufferBytes); ; {
		count, err := stream.Read(buffer)
		if count > 0 {
			if _, err := socket.Write(buffer[:count]); err != nil {
				socket = io.Discard
			}
		}
		if err != nil {
			return
		}
		buffer = c.grown(buffer, count)
	}
}

// grown keeps the buffers of idle clients small, and those of all clients when memory is short.
func (c *client) grown(buffer []byte, used int) []byte {
	size := min(4*len(buffer), maxFrameBytes)
	if used < len(buffer) || size <= len(buffer) || c.memory.Used() > c.memory.Share(buffersPercent) {
		return buffer
	}
	c.charge(int64(size - len(buffer)))
	return make([]byte, size)
}

// refuse answers CONNECT with "server unavailable", in the client's version of MQTT.
func (r *Relay) refuse(socket net.Conn, limits config.Broker) {
	_ = socket.SetDeadline(time.Now().Add(lingerTimeout)) // the read reports a closed socket
	reader := mqtt.NewReader(socket, min(limits.MaxPacketSize, maxRefusedBytes))
	defer reader.Release()
	frame, err := reader.ReadFrame()
	if err != nil {
		return
	}
	connect, err := mqtt.Decoder{AllowInvalidUTF8: true}.Connect(frame)
	if err != nil {
		return
	}
	r.mu.Lock()
	r.refused++
	r.mu.Unlock()
	connack := mqtt.Connack{Reason: mqtt.ServerUnavailable}
	if connect.Properties.MaximumPacketBytes == 0 { // [MQTT-3.2.2-19]
		connack.Properties.ReasonString = "the cluster has no leader"
	}
	if _, err := socket.Write(connack.Append(nil, connect.Version)); err == nil && listener.CloseWrite(socket) == nil {
		_, _ = io.Copy(io.Discard, socket)
	}
}

// DisconnectListener ends the connections that were admitted with this very endpoint.
func (r *Relay) DisconnectListener(endpoint *config.Listener) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for c := range r.clients {
		if c.endpoint == endpoint {
			c.disconnect()
		}
	}
}

// DisconnectUntrusted ends the relayed connections to one listener whose certificates it no longer trusts.
func (r *Relay) DisconnectUntrusted(address string, trusts func(net.Conn) bool) {
	var suspects []*client
	r.mu.Lock()
	for c := range r.clients {
		if c.greeted && c.endpoint.Address == address {
			suspects = append(suspects, c)
		}
	}
	r.mu.Unlock()
	for _, c := range suspects {
		if !trusts(c.socket) {
			c.disconnect()
		}
	}
}
