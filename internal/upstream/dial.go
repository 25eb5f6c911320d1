package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/mqtt"
	"holdfast/internal/upstream/amqp"
	"holdfast/internal/upstream/link"
	"holdfast/internal/upstream/machine"
	"holdfast/internal/upstream/transport"
	"holdfast/router"
)

// dialMemory is what one connection hands on to the next. It is dropped when the
// connection settings change: a ticket would resume the old certificate's identity.
// Only the driver uses it.
type dialMemory struct {
	settings  config.Session
	addresses []address
}

// address is one of the broker's URLs, and what is known of it.
type address struct {
	url        string
	tlsTickets tls.ClientSessionCache
	search     featureSearch
}

func newTickets() tls.ClientSessionCache { return tls.NewLRUClientSessionCache(1) }

func (d *dialMemory) use(c *settings) {
	if d.addresses != nil && !needsReconnect(d.settings, c.Session) {
		return
	}
	*d = dialMemory{settings: c.Session}
	for _, url := range c.URLs() {
		d.addresses = append(d.addresses, address{url: url, tlsTickets: newTickets()})
	}
}

// connect reports as unconfirmed a connection that should be replaced at once; see featureSearch.
func (s *session) connect(ctx context.Context, c *settings, how machine.Dial) (conn *connection, unconfirmed bool, err error) {
	if lease := s.options.Leadership; lease != nil {
		if err := lease.Wait(ctx); err != nil {
			return nil, false, err
		}
	}
	s.memory.use(c)
	to := &s.memory.addresses[min(how.Address, len(c.FallbackURLs))] // a reload may have shortened the list
	defer func() {
		// A broker that forgets our certificate in a resumed session would otherwise refuse us for good.
		if _, inHandshake := errors.AsType[*link.HandshakeError](err); inHandshake || transport.IsRefusedLogin(err) {
			to.tlsTickets = newTickets()
		}
	}()
	conn = &connection{session: s, settings: c, address: to, first: &s.memory.addresses[0], durable: !how.CleanStart}
	if c.IsAMQP() {
		conn.link, err = s.dialAMQP(ctx, c, to)
		return conn, false, err
	}
	options, err := s.linkOptions(c, to)
	if err != nil {
		return nil, false, err
	}
	if options.CleanStart = how.CleanStart; conn.durable {
		options.SessionExpiry = c.SessionExpiry
	} else if err := s.outbox.Connected("", false); err != nil { // the session ends even if no CONNACK tells us
		return nil, false, err
	}
	options.NoAliases = to.search.avoidsAliases()
	for used := connectFeatures(&c.Session); ; {
		conn.omitted, conn.suspected = to.search.next(used), to.search.suspected()
		options.Bridge, options.Will = (used &^ conn.omitted).has(bridgeFlag), conn.linkState("0")
		options.NoRetain = !c.Retain || conn.omitted.has(retainFlag)
		options.Compress = c.Compression && !conn.omitted.has(compression|inflating)
		if conn.mqtt, err = link.Dial(ctx, options); err == nil {
			unconfirmed = to.search.connected(used)
			break
		}
		if ctx.Err() != nil || !to.search.failed(used, err) {
			return nil, false, err
		}
	}
	conn.link, conn.granted = conn.mqtt, conn.mqtt.Granted()
	if err := s.outbox.Connected(s.identity.Key(), conn.granted.SessionPresent); err != nil {
		conn.mqtt.Close()
		return nil, false, err
	}
	checkLease := options.MayWrite
	if s.options.Leadership != nil {
		// A leader's lease lapses whenever commits are slow. Reading needs none, as a deposed leader commits nothing.
		checkLease = func() error { return nil }
	}
	conn.intake = newIntake(s, conn.mqtt.Ack, checkLease, conn.fail)
	conn.belowQoS2, conn.intake.acker.complete = map[string]bool{}, conn.mqtt.Complete
	conn.mqtt.OnRelease(conn.intake.release)
	conn.intake.repeatsRetained = options.Version == mqtt.V311
	return conn, unconfirmed, nil
}

// reach returns how to get to an address: the dialer, and the TLS settings if the session has any.
func (s *session) reach(c *settings, to *address) (dialer transport.Dialer, secure *tls.Config, err error) {
	dialer = transport.Dialer{Proxy: c.ProxyURL(), Meter: &s.meter}
	if dialer.ProxyTLS, err = c.ProxyTLS(); err != nil {
		return dialer, nil, err
	}
	if secure, err = c.TLS.Client(to.url); secure != nil {
		secure.ClientSessionCache = to.tlsTickets
	}
	return dialer, secure, err
}

func (s *session) dialAMQP(ctx context.Context, c *settings, to *address) (*amqp.Conn, error) {
	dialer, secure, err := s.reach(c, to)
	if err != nil {
		return nil, err
	}
	session := c.Session
	session.URL = to.url
	dialer.MayWrite = s.fence()
	return amqp.Dial(ctx, session, dialer, secure)
}

func (s *session) linkOptions(c *settings, to *address) (options link.Options, err error) {
	options = link.Options{
		URL: to.url, Version: mqtt.V5, ClientID: c.ClientID, Username: c.Username, Password: c.Password.Reveal(),
		KeepAlive: c.Keepalive, ReceiveMaximum: c.ReceiveMaximum, MaxQoS: &c.MaxQoS,
		MaxSendBytes: c.MaxPacketSize, MaxReceiveBytes: c.maxReceiveBytes, MayWrite: s.fence(),
		MaxExpandedBytes: c.maxExpandedBytes, Linger: c.Linger, OmitProperties: c.OmittedProperties(),
	}
	if c.Protocol == config.Protocol311 {
		options.Version = mqtt.V311
	}
	options.Dialer, options.TLS, err = s.reach(c, to)
	return options, err
}

// linkState has the payloads of a Mosquitto bridge's notifications. It is nil without a state topic.
func (c *connection) linkState(payload string) *router.Message {
	if c.settings.StateTopic == "" || c.omitted.has(stateMessages) {
		return nil
	}
	state := &router.Message{Topic: c.settings.StateTopic, Payload: []byte(payload), Retain: c.settings.Retain && !c.omitted.has(retainFlag|stateRetained)}
	if !c.omitted.has(willQoS) {
		state.QoS = min(1, c.settings.MaxQoS)
	}
	return state
}

// watchFirstAddress runs beside a connection to a fallback, and tells the machine when the first address answers.
func (c *connection) watchFirstAddress(ctx context.Context) {
	s := c.session
	for began := time.Now(); ; {
		s.mu.Lock()
		interval := s.machine.ReturnInterval(time.Since(began))
		s.mu.Unlock()
		if !sleep(ctx, interval) {
			return
		}
		if err := s.probe(ctx, c.settings, c.first); err != nil {
			s.logger.Debug("the first address does not answer yet", "error", err)
			continue
		}
		c.notify(func(m *machine.Machine) { m.FirstAddressAnswered() })
	}
}

func (s *session) probe(ctx context.Context, c *settings, to *address) error {
	if c.IsAMQP() {
		conn, err := s.dialAMQP(ctx, c, to)
		if err == nil {
			conn.Close()
			<-conn.Done()
		}
		return err
	}
	options, err := s.linkOptions(c, to)
	if err != nil {
		return err
	}
	return link.Probe(ctx, options)
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
