package relay

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"time"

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
	if full = full && endpoint.Address != config.InProcess; full {
		r.fullWarning.Do(func() {
			r.Logger.Warn("turning clients away; raise max_connections or the open-file limit", "clients", len(r.clients))
		})
	}
	if full || r.life.Err() != nil {
		listener.Abort(socket)
		return
	}
	c := &client{socket: socket, endpoint: endpoint}
	c.ctx, c.disconnect = context.WithCancel(r.life)
	r.clients[c] = struct{}{}
	r.running.Go(func() {
		r.serve(c, limits)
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
	splice(c.socket, stream, cancel)
	return true
}

// splice copies both ways until both have ended. Once one has, the other gets lingerTimeout before abort.
func splice(socket, stream net.Conn, abort func()) {
	sent := make(chan struct{})
	linger := time.AfterFunc(lingerTimeout, abort)
	linger.Stop()
	defer linger.Stop()
	go func() {
		defer close(sent)
		sendFrames(stream, socket)
		linger.Reset(lingerTimeout)
	}()
	deliver(socket, stream)
	linger.Reset(lingerTimeout)
	// Closing a socket with unread bytes resets it, which can destroy what was last sent.
	if listener.CloseWrite(socket) != nil {
		_ = socket.Close()
	}
	<-sent
}

func sendFrames(stream io.Writer, socket net.Conn) {
	frame := make([]byte, lengthBytes+firstBufferBytes)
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
		frame = grown(frame, lengthBytes+count)
	}
}

// deliver reads the stream to its end even if the client has gone, or the
// leader would lose the frames that it has not read yet to a reset.
func deliver(socket io.Writer, stream io.Reader) {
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
		buffer = grown(buffer, count)
	}
}

// grown keeps the buffers of idle clients small.
func grown(buffer []byte, used int) []byte {
	if used < len(buffer) || len(buffer) >= maxFrameBytes {
		return buffer
	}
	return make([]byte, min(4*len(buffer), maxFrameBytes))
}

// refuse answers CONNECT with "server unavailable", in the client's version of MQTT.
func (r *Relay) refuse(socket net.Conn, limits config.Broker) {
	_ = socket.SetDeadline(time.Now().Add(lingerTimeout)) // the read reports a closed socket
	reader := mqtt.NewReader(socket, limits.MaxPacketSize)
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
