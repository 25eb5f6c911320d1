package broker

import (
	"cmp"
	"crypto/rand"
	"errors"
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

// handshake reads CONNECT and answers it. A client that it refuses is left closing.
func (c *conn) handshake(limits *settings) {
	b := c.broker
	connect, err := c.readConnect(limits)
	if err == nil {
		c.identity, err = limits.authenticate(c, &connect)
	}
	if err == nil {
		b.awaitDeparture(connect.ClientID)
	}
	batch := b.Begin()
	c.version = connect.Version
	c.maxPacketBytes = int(min(cmp.Or(connect.Properties.MaximumPacketBytes, mqtt.MaxPacketBytes), mqtt.MaxPacketBytes))
	var connack mqtt.Connack
	if err == nil {
		err = c.admit(batch, &connect)
	}
	if err == nil {
		connack.Properties = c.negotiate(&connect, limits)
		err = c.fitConnack(&connack)
	}
	if err == nil {
		c.attach(batch, &connect, &connack)
	} else {
		c.clientID = connect.ClientID
		c.close(batch, err)
	}
	batch.Commit()
	if err == nil && b.logger.IsDebug() {
		b.logger.Debug("client connected", "client_id", c.clientID, "address", c.socket.RemoteAddr().String(), "protocol", c.version)
	}
}

func (c *conn) readConnect(limits *settings) (mqtt.Connect, error) {
	c.reader = mqtt.NewReader(c.socket, limits.MaxPacketSize)
	c.decoder.AllowInvalidUTF8 = !limits.UTF8Validation
	if err := c.socket.SetDeadline(time.Now().Add(limits.ConnectTimeout)); err != nil {
		return mqtt.Connect{}, err
	}
	frame, err := c.reader.ReadFrame()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errNoConnect
	}
	if err != nil {
		return mqtt.Connect{}, err
	}
	_ = c.socket.SetDeadline(time.Time{}) // the next read reports a closed socket, after what was sent before
	connect, err := c.decoder.Connect(frame)
	c.decoder.Version = connect.Version
	switch {
	case err != nil:
	case len(connect.ClientID) > limits.MaxClientIDLength:
		connect.ClientID = ""
		err = refusal(mqtt.ClientIDNotValid, "the client ID is longer than max_client_id_length")
	case connect.Will != nil && limits.tooDeep(connect.Will.Topic):
		err = refusal(mqtt.TopicNameInvalid, "the will's topic has more levels than max_topic_depth")
	}
	return connect, err
}

// awaitDeparture keeps a quick reconnect from cutting off the last packets of
// the client's previous connection, which would also publish its will.
func (b *Broker) awaitDeparture(clientID string) {
	b.mu.Lock()
	var departed chan struct{}
	if previous := b.connectionOf(clientID); previous != nil {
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

func (c *conn) admit(batch *Batch, connect *mqtt.Connect) error {
	b := c.broker
	switch {
	case c.closing || b.stopping:
		return refusal(mqtt.ServerUnavailable, "the broker is shutting down")
	case !b.settings.stillAdmits(c):
		return refusal(mqtt.NotAuthorized, "the reloaded configuration no longer admits this client")
	case b.connected >= b.settings.MaxConnections && b.connectionOf(connect.ClientID) == nil:
		return refusal(mqtt.QuotaExceeded, "the broker has reached max_connections")
	case b.settings.capExpiry(requestedExpiry(connect), c.version) == 0, b.findSession(connect.ClientID, c.identity) != nil:
		// It adds no session that outlives a connection.
	case len(b.queueNames) >= b.settings.MaxSessions:
		return refusal(mqtt.QuotaExceeded, "the broker has reached max_sessions")
	case !batch.admitsRecord(connect.ClientID):
		return refusal(mqtt.QuotaExceeded, "the log is too full for a new persistent session")
	}
	return nil
}

// attach gives the connection its session, and answers with CONNACK.
func (c *conn) attach(batch *Batch, connect *mqtt.Connect, connack *mqtt.Connack) {
	b := c.broker
	if previous := b.connectionOf(c.clientID); previous != nil { // [MQTT-3.1.4-3]
		previous.close(batch, refusal(mqtt.SessionTakenOver, "another connection has this client ID"))
	}
	expirySeconds := requestedExpiry(connect)
	if capped := connack.Properties.SessionExpirySeconds; capped != nil {
		expirySeconds = *capped
	}

	s := b.findSession(c.clientID, c.identity)
	if s != nil {
		batch.advance(s) // its timer may be late
		if connect.CleanStart && !s.ended {
			batch.endSession(s) // [MQTT-3.1.2-4]
		}
	}
	if connack.SessionPresent = s != nil && !s.ended; !connack.SessionPresent {
		s = batch.createSession(c.clientID, expirySeconds != 0, connect.Will != nil)
	}
	s.stopTimer()
	s.username, s.owned, s.expirySeconds, s.leftUnixMs = c.identity.username, b.settings.owns(c.identity), expirySeconds, 0
	s.certified = s.certified || c.identity.proof == byCertificate
	if !connack.SessionPresent {
		s.setPermissions(b.settings.policy) // a session that changes user is under no ACL
	}
	batch.saveSession(s)
	batch.setWill(s, connect.Will)

	s.conn, c.session = c, s
	c.cursor, c.resumeEnd = max(s.resumeFrom, 1), s.queue.NextIndex()
	if s.queue.Len() == 0 {
		c.cursor = c.resumeEnd
	}
	b.connected++
	b.counters.accepted++
	c.serial = b.counters.accepted
	b.counters.mostConnected = max(b.counters.mostConnected, b.connected)
	c.reply(batch, afterCommit, connack.Append(c.buffer(), c.version))
}

// negotiate settles the connection's limits, and returns those that the client must be told.
func (c *conn) negotiate(connect *mqtt.Connect, limits *settings) mqtt.Properties {
	told := mqtt.Properties{
		ReceiveMaximum:     receiveMaximum,
		MaximumPacketBytes: uint32(limits.MaxPacketSize),
		TopicAliasMaximum:  maxTopicAliases,
	}
	if c.clientID = connect.ClientID; c.clientID == "" { // [MQTT-3.1.3-6]
		c.clientID = "auto" + rand.Text()[:19]
		told.AssignedClientID = c.clientID
	}
	if capped := limits.capExpiry(requestedExpiry(connect), c.version); capped != requestedExpiry(connect) {
		told.SessionExpirySeconds = &capped
	}
	c.bridge = connect.Bridge
	c.wantsProblemInfo = !connect.Properties.NoProblemInfo
	c.aliases.maxOutbound = min(int(connect.Properties.TopicAliasMaximum), maxTopicAliases)
	c.keepalive = time.Duration(connect.KeepAliveSeconds) * time.Second
	c.window.size = limits.MaxInflightMessages
	if c.version != mqtt.V5 {
		return told // an older client cannot be told of a shorter keep-alive, so it keeps its own
	}
	c.window.size = int(cmp.Or(connect.Properties.ReceiveMaximum, packetIDs))
	if most := limits.MaxKeepalive; most != 0 && (c.keepalive == 0 || c.keepalive > most) {
		c.keepalive, told.ServerKeepAliveSeconds = most, new(uint16(most/time.Second))
	}
	return told
}

// fitConnack leaves out the limits that a client with very little room can do without [MQTT-3.1.2-24].
func (c *conn) fitConnack(connack *mqtt.Connack) error {
	fits := func() bool {
		var room [64]byte
		return len(connack.Append(room[:0], c.version)) <= c.maxPacketBytes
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
