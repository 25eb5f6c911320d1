package upstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/mqtt"
	"holdfast/internal/upstream/amqp"
	"holdfast/internal/upstream/link"
	"holdfast/internal/upstream/machine"
	"holdfast/outbox"
	"holdfast/router"
)

const (
	// settleTimeout bounds the wait for dispatched deliveries to be acknowledged. What it leaves
	// unacknowledged, the broker sends again.
	settleTimeout     = 3 * time.Second
	disconnectTimeout = 2 * time.Second
	maxRequestTimeout = time.Minute
	maxOpenRequests   = 64
)

// destination is what MQTT and AMQP connections have in common.
type destination interface {
	outbox.Link
	Done() <-chan struct{}
	Err() error
	Close()
}

// connection is one connection of a session, and the goroutines that work on it.
type connection struct {
	session  *session
	settings *settings
	link     destination
	// mqtt and intake are nil on an AMQP connection.
	mqtt    *link.Conn
	intake  *intake
	granted link.Granted
	durable bool

	// err is the first cause given to fail. The rest belongs to the driver.
	err         atomic.Pointer[error]
	serving     bool
	stopSending context.CancelFunc
	sending     sync.WaitGroup
}

func (s *session) connect(ctx context.Context, c *settings, how machine.Dial) (*connection, error) {
	conn := &connection{session: s, settings: c, durable: !how.CleanStart}
	if c.IsAMQP() {
		amqpConn, err := amqp.Dial(ctx, c.Session)
		conn.link = amqpConn
		return conn, config.WithTLSAdvice(err)
	}
	options, err := linkOptions(c, how)
	if err != nil {
		return nil, err
	}
	options.MayWrite = s.fence()
	if conn.mqtt, err = link.Dial(ctx, options); err != nil {
		return nil, config.WithTLSAdvice(err)
	}
	conn.link, conn.granted = conn.mqtt, conn.mqtt.Granted()
	conn.intake = newIntake(s, conn.mqtt.Ack, options.MayWrite, conn.fail)
	conn.intake.repeatsRetained = options.Version == mqtt.V311
	return conn, nil
}

func linkOptions(c *settings, how machine.Dial) (options link.Options, err error) {
	options = link.Options{
		URL: c.URL, Version: mqtt.V5, ClientID: c.ClientID, Username: c.Username, Password: c.Password.Reveal(),
		CleanStart: how.CleanStart, KeepAlive: c.Keepalive, ReceiveMaximum: c.ReceiveMaximum,
		MaxSendBytes: c.MaxPacketSize, MaxReceiveBytes: c.maxReceiveBytes,
	}
	if c.Protocol == config.Protocol311 {
		options.Version = mqtt.V311
	}
	if !how.CleanStart {
		options.SessionExpiry = c.SessionExpiry
	}
	if c.StateTopic != "" {
		options.Will = linkState(c.StateTopic, "0")
	}
	if c.TLS != nil {
		options.TLS, err = c.TLS.Client(options.URL)
	}
	return options, err
}

// linkState has the payloads of a Mosquitto bridge's notifications.
func linkState(topic, payload string) *router.Message {
	return &router.Message{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: true}
}

// serve starts the traffic in both directions.
func (c *connection) serve() {
	ctx, cancel := context.WithCancel(context.Background())
	c.serving, c.stopSending = true, cancel
	if c.mqtt != nil {
		c.intake.start()
		c.mqtt.Start(c.intake.receive)
		if c.settings.StateTopic != "" {
			c.sending.Go(func() { c.publishUp(ctx) })
		}
	}
	c.sending.Go(func() {
		if err := c.session.outbox.Serve(ctx, c.link); err != nil && ctx.Err() == nil {
			c.fail(err)
		}
	})
}

func (c *connection) publishUp(ctx context.Context) {
	err := c.mqtt.Publish(ctx, linkState(c.settings.StateTopic, "1"))
	if err != nil && ctx.Err() == nil && c.failure() == nil {
		c.session.logger.Warn("the broker did not take the link state; check state_topic and its ACL", "error", err)
	}
}

// fail asks the driver to replace the connection.
func (c *connection) fail(cause error) {
	c.err.CompareAndSwap(nil, &cause)
	c.session.signal()
}

// failure is why the connection has ended or must end, or nil.
func (c *connection) failure() error {
	if err := c.link.Err(); err != nil {
		return err
	}
	if err := c.err.Load(); err != nil {
		return *err
	}
	return nil
}

// close settles both directions while the connection lasts, then disconnects.
func (c *connection) close() {
	if c.serving {
		c.stopSending()
		// A Send to a destination that has stopped reading ends only with the link.
		defer time.AfterFunc(settleTimeout+disconnectTimeout, c.link.Close).Stop()
		if c.intake != nil {
			c.intake.settle(c.link.Done())
		}
		c.sending.Wait()
	}
	if c.mqtt != nil {
		ctx, cancel := context.WithTimeout(context.Background(), disconnectTimeout)
		defer cancel()
		c.mqtt.Start(nil)
		// With the will, the upstream state topic ends right however the link ends.
		_ = c.mqtt.Disconnect(ctx, link.Goodbye{WithWill: c.settings.StateTopic != ""})
	}
	c.link.Close()
	<-c.link.Done()
}

func (c *connection) stalled(now time.Time, patience time.Duration) bool {
	return c.intake != nil && (c.intake.blocked.Load() != nil || c.intake.acker.waited(now) > patience)
}

func (c *connection) subscribe(ctx context.Context, subscriptions []machine.Subscription) []machine.Answer {
	return request(ctx, c, subscriptions, func(ctx context.Context, s machine.Subscription) (mqtt.Reason, error) {
		return c.mqtt.Subscribe(ctx, link.Subscription{Filter: s.Filter, QoS: s.QoS, ID: s.ID, NoLocal: s.NoLocal})
	})
}

func (c *connection) unsubscribe(ctx context.Context, filters []string) []machine.Answer {
	return request(ctx, c, filters, c.mqtt.Unsubscribe)
}

var errNoAnswer = errors.New("the broker did not answer in time")

func (c *connection) requestTimeout() time.Duration {
	return min(max(c.session.settings.Load().ReconcileTimeout, time.Second), maxRequestTimeout)
}

// ping reports whether the broker answers, and fails the connection if not.
func (c *connection) ping(ctx context.Context) bool {
	ctx, cancel := context.WithTimeoutCause(ctx, c.requestTimeout(), errNoAnswer)
	defer cancel()
	err := c.mqtt.Ping(ctx)
	if err != nil {
		c.fail(err)
	}
	return err == nil
}

// request sends a packet per filter, many at a time: one Subscription
// Identifier covers a whole SUBSCRIBE, and a round trip each would be slow.
func request[Filter string | machine.Subscription](
	ctx context.Context, c *connection, filters []Filter, send func(context.Context, Filter) (mqtt.Reason, error),
) []machine.Answer {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	timeout := c.requestTimeout()
	answers := make([]machine.Answer, len(filters))
	var next atomic.Int64
	var senders sync.WaitGroup
	for range min(len(filters), maxOpenRequests) {
		senders.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(filters); i = int(next.Add(1)) - 1 {
				timer := time.AfterFunc(timeout, func() { giveUp(errNoAnswer) })
				code, err := send(ctx, filters[i])
				timer.Stop()
				if err != nil {
					giveUp(err)
					err = context.Cause(ctx)
					c.fail(err)
				}
				answers[i] = machine.Answer{Code: byte(code), Err: err}
			}
		})
	}
	senders.Wait()
	return answers
}

// expiresAt is zero for a session that never expires, and on MQTT 3.1.1, where the broker does not say.
func (c *settings) expiresAt(disconnected time.Time, expiry time.Duration) time.Time {
	if c.Protocol == config.Protocol311 || expiry >= config.NeverExpires {
		return time.Time{}
	}
	return disconnected.Add(expiry)
}

func (c *connection) expiryWarning() string {
	if !c.durable || c.settings.Protocol == config.Protocol311 || c.granted.SessionExpiry >= c.settings.SessionExpiry.Truncate(time.Second) {
		return ""
	}
	return fmt.Sprintf("The broker caps session_expiry at %v, not %v: a longer outage loses the session and its queue.",
		c.granted.SessionExpiry, c.settings.SessionExpiry)
}
