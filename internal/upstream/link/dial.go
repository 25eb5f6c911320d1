package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/internal/upstream/transport"
)

const (
	defaultTimeout  = 30 * time.Second
	maxConnackBytes = 1 << 20
	// maxWindow keeps most packet IDs free, however much the broker allows.
	maxWindow = 8192
)

var loginRefusals = []mqtt.Reason{
	mqtt.ClientIDNotValid, mqtt.BadUsernameOrPassword, mqtt.NotAuthorized, mqtt.Banned, mqtt.BadAuthenticationMethod,
}

// Dial connects and waits for the CONNACK. A refusal is a *BrokerError. The
// context bounds only the call. Follow it with Start, and end the connection
// with Disconnect or Close.
func Dial(ctx context.Context, o Options) (*Conn, error) {
	o.Version, o.Timeout = cmp.Or(o.Version, mqtt.V5), cmp.Or(o.Timeout, defaultTimeout)
	o.MayWrite = markForbidden(o.MayWrite)
	if err := errors.Join(o.checkLengths(), o.MayWrite()); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, o.Timeout, fmt.Errorf("no answer within %s: %w", o.Timeout, context.DeadlineExceeded))
	defer cancel()
	t, err := openTransport(ctx, &o)
	if err != nil {
		return nil, err
	}

	c := newConn(o, t)
	c.workers.Go(c.writeLoop)
	stopWatching := context.AfterFunc(ctx, func() { c.end(context.Cause(ctx)) })
	began := time.Now()
	err = c.control.connect()
	c.pings.roundTrip = time.Since(began)
	if !stopWatching() {
		err = context.Cause(ctx)
	}
	if err != nil {
		c.end(err)
		c.finish()
		return nil, &HandshakeError{c.Err()}
	}
	c.window = make(chan struct{}, c.granted.ReceiveMaximum)
	c.workers.Go(c.readLoop)
	go c.finish()
	return c, nil
}

func (o *Options) checkLengths() error {
	longest := max(len(o.ClientID), len(o.Username), len(o.Password))
	if o.Will != nil {
		longest = max(longest, len(o.Will.Topic), len(o.Will.Payload))
	}
	if longest > mqtt.MaxStringBytes {
		return errors.New("the client ID, user name, password and will are limited to 65,535 bytes each")
	}
	return nil
}

func (o *Options) receiveMaximum() int {
	if o.Version != mqtt.V5 || o.ReceiveMaximum == 0 {
		return math.MaxUint16
	}
	return min(o.ReceiveMaximum, math.MaxUint16)
}

func (o *Options) keepAliveSeconds() uint16 {
	return uint16(min(wholeSeconds(o.KeepAlive), math.MaxUint16))
}

func (o *Options) sessionExpirySeconds() uint32 {
	return uint32(min(wholeSeconds(o.SessionExpiry), math.MaxUint32))
}

// wholeSeconds rounds up, since 0 has a meaning of its own.
func wholeSeconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

// readConnack reads the broker's first packet and records what it grants.
func (c *Conn) readConnack() (mqtt.Connack, error) {
	frame, err := c.reader.ReadFrame()
	if err != nil {
		return mqtt.Connack{}, fmt.Errorf("no CONNACK (check the URL's scheme and port, and the protocol): %w", err)
	}
	if frame.Type != mqtt.CONNACK {
		return mqtt.Connack{}, protocolError("MQTT-3.2.0-1", frame.Type.String()+" came before CONNACK; check the URL's scheme and port")
	}
	mendConnack(frame)
	connack, err := c.decoder.Connack(frame)
	switch {
	case err != nil:
		return connack, err
	case slices.Contains(loginRefusals, connack.Reason):
		return connack, transport.RefusedLogin(brokerError(mqtt.CONNACK, connack.Reason, &connack.Properties))
	case connack.Reason.Failed():
		return connack, brokerError(mqtt.CONNACK, connack.Reason, &connack.Properties)
	case connack.Properties.AuthMethod != nil: // Paho would call a handler that is not there
		return connack, protocolError("MQTT-4.12.0-6", "CONNACK has an authentication method that we did not ask for")
	case connack.SessionPresent && c.options.CleanStart:
		return connack, protocolError("MQTT-3.2.2-2", "CONNACK reports a session after a clean start")
	}
	c.granted = grant(&c.options, &connack)
	if !c.options.NoAliases {
		c.aliases.limit = min(int(connack.Properties.TopicAliasMaximum), maxAliases)
	}
	// Uncompressed, a large packet costs its sender as much as us, and is taken whole to be parked.
	c.reader.SetMaxPacketBytes(mqtt.MaxPacketBytes)
	if c.granted.Compressed = c.compressor != nil; c.granted.Compressed {
		c.reader.SetMaxPacketBytes(c.options.MaxExpandedBytes)
	}
	return connack, nil
}

func grant(o *Options, connack *mqtt.Connack) Granted {
	p := &connack.Properties
	g := Granted{
		SessionPresent: connack.SessionPresent,
		SessionExpiry:  time.Duration(*cmp.Or(p.SessionExpirySeconds, new(o.sessionExpirySeconds()))) * time.Second,
		KeepAlive:      time.Duration(*cmp.Or(p.ServerKeepAliveSeconds, new(o.keepAliveSeconds()))) * time.Second,
		ReceiveMaximum: min(cmp.Or(int(p.ReceiveMaximum), maxWindow), maxWindow),
		MaxPacketBytes: int(min(cmp.Or(p.MaximumPacketBytes, mqtt.MaxPacketBytes), mqtt.MaxPacketBytes)),
		MaxQoS:         min(*cmp.Or(p.MaximumQoS, new(byte(2))), *cmp.Or(o.MaxQoS, new(byte(2)))),
		Retain:         !p.NoRetain && !o.NoRetain, Wildcards: !p.NoWildcards, SharedSubscriptions: !p.NoSharedSubscriptions,
		SubscriptionIDs: !p.NoSubscriptionIDs,
	}
	if o.MaxSendBytes > 0 {
		g.MaxPacketBytes = min(g.MaxPacketBytes, o.MaxSendBytes)
	}
	if o.Version != mqtt.V5 {
		g.SubscriptionIDs = false
	}
	return g
}

func brokerError(packet mqtt.Type, reason mqtt.Reason, p *mqtt.Properties) error {
	return &BrokerError{Packet: packet, Reason: reason, Text: strings.TrimSpace(p.ReasonString + " " + p.ServerReference)}
}

func protocolError(clause, detail string) error {
	return &mqtt.Error{Reason: mqtt.ProtocolError, Clause: clause, Detail: detail}
}
