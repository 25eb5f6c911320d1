package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/mqtt"
	"holdfast/internal/upstream/link"
	"holdfast/internal/upstream/machine"
	"holdfast/outbox"
)

const (
	// settleTimeout bounds the wait for dispatched deliveries to be acknowledged. What it leaves
	// unacknowledged, the broker sends again.
	settleTimeout     = 3 * time.Second
	disconnectTimeout = 2 * time.Second
	maxRequestTimeout = time.Minute
	maxOpenRequests   = 64
	// suspicionTime is how long a connection goes without a feature that is only suspected.
	suspicionTime = 10 * time.Minute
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
	// address is the one in use, and first is the session's url.
	address, first *address
	// mqtt and intake are nil on an AMQP connection.
	mqtt    *link.Conn
	intake  *intake
	granted link.Granted
	durable bool
	// belowQoS2 says of each filter whether its SUBACK granted less. The session's mu guards it.
	belowQoS2 map[string]bool
	// omitted is what the connection goes without, and suspected the part of it that is not proven.
	omitted, suspected features
	// stateUnanswered is set from the link state's message until the broker answers it.
	stateUnanswered atomic.Bool
	stateRefusal    atomic.Pointer[error]

	// err is the first cause given to fail. The rest belongs to the driver.
	err          atomic.Pointer[error]
	serving      bool
	servingSince time.Time
	stopSending  context.CancelFunc
	sending      sync.WaitGroup
}

// serve starts the traffic in both directions.
func (c *connection) serve() {
	ctx, cancel := context.WithCancel(context.Background())
	c.serving, c.servingSince, c.stopSending = true, time.Now(), cancel
	if c.mqtt != nil {
		c.intake.start()
		c.mqtt.Start(c.intake.receive)
	}
	if c.address != c.first {
		c.sending.Go(func() { c.watchFirstAddress(ctx) })
	}
	if c.suspected != 0 {
		c.sending.Go(func() {
			if sleep(ctx, suspicionTime) {
				c.notify((*machine.Machine).Reconnect)
			}
		})
	}
	stateDone := make(chan struct{})
	c.sending.Go(func() {
		defer close(stateDone)
		c.publishUp(ctx)
	})
	stateFirst := c.address.search.stateLosses > 0
	c.sending.Go(func() {
		if stateFirst { // so that neither is blamed for the other's hang-up
			<-stateDone
		}
		if err := c.session.outbox.Serve(ctx, c.link); err != nil && ctx.Err() == nil {
			c.fail(err)
		}
	})
}

func (c *connection) publishUp(ctx context.Context) {
	state := c.linkState("1")
	if state == nil {
		return
	}
	c.stateUnanswered.Store(true)
	limited, cancel := c.mqtt.WithTimeout(ctx, c.settings.PublishTimeout, errNoAnswer)
	defer cancel()
	err := c.mqtt.Publish(limited, state)
	if err == nil && min(state.QoS, c.granted.MaxQoS) == 0 {
		err = c.mqtt.Ping(limited)
	}
	if ctx.Err() != nil || c.failure() != nil {
		return
	}
	c.stateUnanswered.Store(false)
	if err != nil {
		c.stateRefusal.Store(&err)
		c.session.logger.Warn("the broker did not take the link state; check state_topic and its ACL", "error", err)
	}
}

// notify reports an event to the machine, unless the connection has been replaced.
func (c *connection) notify(event func(*machine.Machine)) {
	c.session.notify(func(m *machine.Machine, _ time.Time) {
		if c.session.conn == c {
			event(m)
		}
	})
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
	if c.mqtt != nil {
		c.mqtt.StopLingering()
	}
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
		_ = c.mqtt.Disconnect(ctx, link.Goodbye{WithWill: c.linkState("0") != nil})
	}
	c.link.Close()
	<-c.link.Done()
}

func (c *connection) stalled(now time.Time, patience time.Duration) bool {
	return c.intake != nil && (c.intake.blocked.Load() != nil || c.intake.acker.waited(now) > patience)
}

func (c *connection) subscribe(ctx context.Context, subscriptions []machine.Subscription, fetch func(filter string) bool) []machine.Answer {
	return request(ctx, c, subscriptions, func(ctx context.Context, s machine.Subscription) (mqtt.Reason, error) {
		return c.mqtt.Subscribe(ctx, link.Subscription{Filter: s.Filter, QoS: s.QoS, ID: s.ID, NoLocal: s.NoLocal, SendRetained: fetch(s.Filter)})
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
	ctx, cancel := c.mqtt.WithTimeout(ctx, c.requestTimeout(), errNoAnswer)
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
				limited, cancel := c.mqtt.WithTimeout(ctx, timeout, errNoAnswer)
				code, err := send(limited, filters[i])
				if err != nil {
					giveUp(cmp.Or(context.Cause(limited), err))
					err = context.Cause(ctx)
					c.fail(err)
				}
				cancel()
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

func (c *connection) compressionWarning() string {
	if !c.settings.Compression || c.granted.Compressed || c.omitted != 0 {
		return ""
	}
	return "The broker does not offer compression at this address, so the link is not compressed."
}
