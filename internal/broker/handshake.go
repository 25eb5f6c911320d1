package broker

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/mqtt"
)

const (
	// receiveMaximum is how many QoS 2 publishes an MQTT 5 client may leave unreleased.
	receiveMaximum = 4096
	// takeoverGrace lets a connection that has already said goodbye be read to its end before it is replaced.
	takeoverGrace = 50 * time.Millisecond
)

var errNoConnect = errors.New("no CONNECT within connect_timeout")

// handshake takes a connection from its first byte to CONNACK, on the goroutine that becomes its reader.
type handshake struct {
	conn   *conn
	limits *settings // as they were when the socket was accepted
}

// run reads CONNECT and answers it. A client that it refuses is left closing.
func (h *handshake) run() {
	c, b := h.conn, h.conn.broker
	connect, err := h.readConnect()
	if err == nil {
		c.identity, err = h.limits.authenticate(c, &connect)
	}
	if err == nil {
		b.awaitDeparture(connect.ClientID)
	}
	batch := b.Begin()
	c.version = connect.Version
	c.maxPacketBytes = int(min(cmp.Or(connect.Properties.MaximumPacketBytes, mqtt.MaxPacketBytes), mqtt.MaxPacketBytes))
	var connack mqtt.Connack
	if err == nil {
		err = h.admit(batch, &connect)
	}
	if err == nil {
		err = h.checkMemory(&connect)
	}
	if err == nil {
		connack.Properties = h.negotiate(&connect)
		err = h.fitConnack(&connack)
	}
	if err == nil {
		h.attach(batch, &connect, &connack)
	} else {
		c.clientID, c.identity.username = connect.ClientID, cmp.Or(c.identity.username, connect.Username)
		c.close(batch, err)
	}
	batch.Commit()
	c.reader.input.release()
	if err == nil && b.logger.IsDebug() {
		b.logger.Debug("client connected", "client_id", c.clientID, "address", c.socket.RemoteAddr().String(), "protocol", c.version)
	}
}

func (h *handshake) readConnect() (mqtt.Connect, error) {
	c := h.conn
	c.reader.packets = mqtt.NewReader(c.socket, c.broker.maxPacketBytes(h.limits))
	c.reader.packets.SetBudget(&c.reader.input)
	c.reader.decoder.AllowInvalidUTF8 = !h.limits.UTF8Validation
	c.reader.decoder.ValidateProperties = h.limits.ValidateProperties
	if err := c.socket.SetDeadline(time.Now().Add(h.limits.ConnectTimeout)); err != nil {
		return mqtt.Connect{}, err
	}
	frame, err := c.reader.packets.ReadFrame()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errNoConnect
	}
	if err != nil {
		return mqtt.Connect{}, err
	}
	_ = c.socket.SetDeadline(time.Time{}) // the next read reports a closed socket, after what was sent before
	connect, err := c.reader.decoder.Connect(frame)
	c.reader.decoder.Version = connect.Version
	switch {
	case err != nil:
	case len(connect.ClientID) > h.limits.MaxClientIDLength:
		connect.ClientID = ""
		err = refusal(mqtt.ClientIDNotValid, "the client ID is longer than max_client_id_length")
	case connect.Will != nil && h.limits.tooDeep(connect.Will.Topic):
		err = refusal(mqtt.TopicNameInvalid, "the will's topic has more levels than max_topic_depth")
	}
	return connect, err
}

// awaitDeparture keeps a quick reconnect from cutting off the last packets of
// the client's previous connection, which would also publish its will. It takes the lock.
func (b *Broker) awaitDeparture(clientID string) {
	b.mu.Lock()
	var departed chan struct{}
	if previous := b.sessions.connectionOf(clientID); previous != nil {
		if previous.departed == nil {
			previous.departed = make(chan struct{})
		}
		departed = previous.departed
	}
	b.mu.Unlock()
	if departed != nil {
		select {
		case <-departed:
		case <-time.After(takeoverGrace):
		}
	}
}

func (h *handshake) admit(batch *Batch, connect *mqtt.Connect) error {
	c, b := h.conn, h.conn.broker
	switch {
	case c.closing || b.stopping:
		return refusal(mqtt.ServerUnavailable, "the broker is shutting down")
	case !b.settings.stillAdmits(c):
		return refusal(mqtt.NotAuthorized, "the reloaded configuration no longer admits this client")
	case b.connected >= b.settings.MaxConnections && b.sessions.connectionOf(connect.ClientID) == nil:
		return refusal(mqtt.QuotaExceeded, "the broker has reached max_connections")
	case b.connected >= b.sockets.maxClients() && !c.inProcess() && b.sessions.connectionOf(connect.ClientID) == nil:
		return refusal(mqtt.QuotaExceeded, fmt.Sprintf("the broker's open-file limit allows %d clients: raise it with LimitNOFILE or ulimit -n", b.sockets.maxClients()))
	case b.settings.capExpiry(requestedExpiry(connect), c.version) == 0, b.sessions.find(b.settings, connect.ClientID, c.identity) != nil:
		// It adds no session that outlives a connection.
	case len(b.sessions.queueNames) >= b.settings.MaxSessions:
		return refusal(mqtt.QuotaExceeded, "the broker has reached max_sessions")
	case !b.sessions.admitsRecord(batch, connect.ClientID):
		return refusal(mqtt.QuotaExceeded, "the log is too full for a new persistent session")
	}
	return nil
}

// attach gives the connection its session, and answers with CONNACK.
func (h *handshake) attach(batch *Batch, connect *mqtt.Connect, connack *mqtt.Connack) {
	c, b := h.conn, h.conn.broker
	if previous := b.sessions.connectionOf(c.clientID); previous != nil { // [MQTT-3.1.4-3]
		previous.close(batch, refusal(mqtt.SessionTakenOver, "another connection has this client ID"))
	}
	expirySeconds := requestedExpiry(connect)
	if capped := connack.Properties.SessionExpirySeconds; capped != nil {
		expirySeconds = *capped
	}

	s := b.sessions.find(b.settings, c.clientID, c.identity)
	if s != nil {
		s.returnInGrace(batch)
		s.advance(batch) // its timer may be late
		if connect.CleanStart && !s.ended {
			s.end(batch) // [MQTT-3.1.2-4]
		}
	}
	if connack.SessionPresent = s != nil && !s.ended; !connack.SessionPresent {
		s = b.sessions.create(batch, c.clientID, expirySeconds != 0, connect.Will != nil)
	}
	s.stopTimer(b)
	s.username, s.owned, s.expirySeconds, s.leftUnixMs = c.identity.username, b.settings.owns(c.identity), expirySeconds, 0
	s.certified = s.certified || c.identity.proof == byCertificate
	if !connack.SessionPresent || s.unclaimed { // any other session that changes user is under no ACL
		s.unclaimed = false
		s.setPermissions(b)
	}
	s.save(batch)
	s.setWill(batch, connect.Will)

	s.conn, c.session = c, s
	c.sender.start(batch)
	b.connected++
	b.sockets.move(c, nil)
	b.counters.accepted++
	c.serial = b.counters.accepted
	b.counters.mostConnected = max(b.counters.mostConnected, b.connected)
	c.writer.reply(batch, afterCommit, connack.Append(c.writer.buffer(), c.version))
	if b.tracer.On() {
		c.traceConnect(connack.SessionPresent)
	}
}

// negotiate settles the connection's limits, and returns those that the client must be told.
func (h *handshake) negotiate(connect *mqtt.Connect) mqtt.Properties {
	c := h.conn
	told := mqtt.Properties{
		ReceiveMaximum:     receiveMaximum,
		MaximumPacketBytes: uint32(c.broker.maxPacketBytes(h.limits)),
		TopicAliasMaximum:  maxTopicAliases,
	}
	if c.clientID = connect.ClientID; c.clientID == "" { // [MQTT-3.1.3-6]
		c.clientID = "auto" + rand.Text()[:19]
		told.AssignedClientID = c.clientID
	}
	if capped := h.limits.capExpiry(requestedExpiry(connect), c.version); capped != requestedExpiry(connect) {
		told.SessionExpirySeconds = &capped
	}
	c.bridge = connect.Bridge
	c.wantsProblemInfo = !connect.Properties.NoProblemInfo
	c.writer.aliases.limit = min(int(connect.Properties.TopicAliasMaximum), maxTopicAliases)
	c.keepalive = time.Duration(connect.KeepAliveSeconds) * time.Second
	c.sender.window.size = h.limits.MaxInflightMessages
	if c.version != mqtt.V5 {
		return told // an older client cannot be told of a shorter keep-alive, so it keeps its own
	}
	c.sender.window.size = int(cmp.Or(connect.Properties.ReceiveMaximum, packetIDs))
	if most := h.limits.MaxKeepalive; most != 0 && !c.inProcess() && (c.keepalive == 0 || c.keepalive > most) {
		c.keepalive, told.ServerKeepAliveSeconds = most, new(uint16(most/time.Second))
	}
	return told
}

// fitConnack leaves out the limits that a client with very little room can do without [MQTT-3.1.2-24].
func (h *handshake) fitConnack(connack *mqtt.Connack) error {
	fits := func() bool {
		var room [64]byte
		return len(connack.Append(room[:0], h.conn.version)) <= h.conn.maxPacketBytes
	}
	if fits() {
		return nil
	}
	told := &connack.Properties
	if told.TopicAliasMaximum, told.MaximumPacketBytes, told.ReceiveMaximum = 0, 0, 0; fits() {
		return nil
	}
	return refusal(mqtt.PacketTooLarge, "CONNACK would exceed the client's Maximum Packet Size")
}

func requestedExpiry(connect *mqtt.Connect) uint32 {
	switch {
	case connect.Properties.SessionExpirySeconds != nil:
		return *connect.Properties.SessionExpirySeconds
	case connect.Version == mqtt.V5 || connect.CleanStart:
		return 0
	}
	return neverExpires
}

// capExpiry applies session_ttl. An older client is promised nothing, so its
// session follows whatever session_ttl is when it is absent.
func (s *settings) capExpiry(seconds uint32, version mqtt.Version) uint32 {
	switch {
	case s.SessionTTL == config.Immediately:
		return 0
	case s.SessionTTL == 0 || version != mqtt.V5:
		return seconds
	}
	return uint32(min(int64(seconds), int64((s.SessionTTL+time.Second-1)/time.Second)))
}
