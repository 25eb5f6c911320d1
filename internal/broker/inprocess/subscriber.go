package inprocess

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/internal/mqtt"
	"holdfast/router"
)

const (
	// inFlight is how many messages the broker sends ahead of the handler.
	inFlight                 = 64
	firstPause, longestPause = 50 * time.Millisecond, 5 * time.Second
)

// Handler takes one message. It gets the message again if it returns an error.
type Handler func(context.Context, router.Message) error

// Subscriber runs a persistent session for each name.
type Subscriber struct {
	admit  Admit
	logger hclog.Logger

	mu sync.Mutex
	// running has the subscriptions whose done is not closed. It is nil after Close.
	running map[string]*subscription
}

type subscription struct {
	name, filter string
	handle       Handler
	life         context.Context
	end          context.CancelFunc
	done         chan struct{}
}

// NewSubscriber returns a Subscriber that runs until Close.
func NewSubscriber(admit Admit, logger hclog.Logger) *Subscriber {
	return &Subscriber{admit: admit, logger: logger, running: map[string]*subscription{}}
}

// Subscribe returns once the subscription is stored, and handles its messages until ctx ends.
func (s *Subscriber) Subscribe(ctx context.Context, name, filter string, handle Handler) error {
	if err := mqtt.ValidateFilter(filter); err != nil {
		return err
	} else if len(filter) > mqtt.MaxStringBytes {
		return errors.New("MQTT allows a filter up to 65,535 bytes")
	}
	sub, err := s.begin(ctx, name)
	if err != nil {
		return err
	}
	sub.filter, sub.handle = filter, handle
	c, early, err := s.connect(sub)
	if err != nil {
		s.finish(sub)
		return err
	}
	go s.run(sub, c, early)
	return nil
}

// Delete ends the session of a name, with its queue.
func (s *Subscriber) Delete(ctx context.Context, name string) error {
	s.mu.Lock()
	if sub := s.running[name]; sub != nil {
		sub.end()
	}
	s.mu.Unlock()
	sub, err := s.begin(ctx, name)
	if err != nil {
		return err
	}
	defer s.finish(sub)
	c, err := dial(sub.life, s.admit, mqtt.Connect{ClientID: name, CleanStart: true})
	if err == nil {
		c.close()
	}
	return err
}

// Close cancels the handlers, and waits for them while ctx lasts.
func (s *Subscriber) Close(ctx context.Context) {
	s.mu.Lock()
	running := s.running
	s.running = nil
	s.mu.Unlock()
	for _, sub := range running {
		sub.end()
	}
	for _, sub := range running {
		select {
		case <-sub.done:
		case <-ctx.Done():
		}
	}
}

// begin takes a name, once a cancelled holder's handler has returned.
func (s *Subscriber) begin(ctx context.Context, name string) (*subscription, error) {
	if name == "" || len(idPrefix+name) > mqtt.MaxStringBytes {
		return nil, errors.New("a subscription needs a name that fits in a client ID")
	}
	for {
		s.mu.Lock()
		holder, closed := s.running[name], s.running == nil
		if holder == nil && !closed {
			sub := &subscription{name: name, done: make(chan struct{})}
			sub.life, sub.end = context.WithCancel(ctx)
			s.running[name] = sub
			s.mu.Unlock()
			return sub, nil
		}
		s.mu.Unlock()
		if closed {
			return nil, errClosed
		} else if holder.life.Err() == nil {
			return nil, errors.New("that name has a handler already; cancel its context first, or use another name")
		}
		select {
		case <-holder.done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (s *Subscriber) finish(sub *subscription) {
	sub.end()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, sub.name)
	close(sub.done)
}

// connect also returns the queued messages that came ahead of SUBACK.
func (s *Subscriber) connect(sub *subscription) (c *conn, early []packet, err error) {
	c, err = dial(sub.life, s.admit, mqtt.Connect{
		ClientID:   sub.name,
		Properties: mqtt.Properties{SessionExpirySeconds: new(uint32(math.MaxUint32)), ReceiveMaximum: inFlight},
	})
	if err != nil {
		return nil, nil, err
	}
	subscribe := mqtt.Subscribe{PacketID: 1, Subscriptions: []mqtt.Subscription{
		{Filter: sub.filter, QoS: 1, RetainAsPublished: true, RetainHandling: mqtt.SendRetainedIfNew},
	}}
	p, err := c.ask(sub.life, subscribe.Append(nil, mqtt.V5))
	for ; err == nil && p.kind == mqtt.PUBLISH; p, err = c.next(sub.life) {
		early = append(early, p)
	}
	if err != nil {
		c.close()
		return nil, nil, fmt.Errorf("subscribe to %q: %w", sub.filter, err)
	}
	return c, early, nil
}

// run connects again whenever the broker has hung up, as it does in a failover.
func (s *Subscriber) run(sub *subscription, c *conn, early []packet) {
	defer s.finish(sub)
	for {
		err := s.receive(sub, c, early)
		c.close()
		if !s.retry(sub, "the subscription lost its connection; connecting again", err, func() (err error) {
			c, early, err = s.connect(sub)
			return err
		}) {
			return
		}
	}
}

func (s *Subscriber) receive(sub *subscription, c *conn, early []packet) (err error) {
	for sub.life.Err() == nil {
		var p packet
		if len(early) > 0 {
			p, early = early[0], early[1:]
		} else if p, err = c.next(sub.life); err != nil {
			return err
		}
		handle := func() error { return sub.handle(sub.life, p.message) }
		if err := handle(); err != nil && !s.retry(sub, "the handler failed; it gets the message again", err, handle) {
			return err
		}
		if p.packetID != 0 {
			if _, err := c.pipe.Write(mqtt.Ack{Type: mqtt.PUBACK, PacketID: p.packetID}.Append(nil, mqtt.V5)); err != nil {
				return errClosed
			}
		}
	}
	return nil
}

// retry follows a failure with attempts until one succeeds, and returns false if the subscription ends first.
func (s *Subscriber) retry(sub *subscription, warning string, err error, attempt func() error) bool {
	for pause := firstPause; sub.life.Err() == nil; pause = min(2*pause, longestPause) {
		s.logger.Warn(warning, "subscription", sub.name, "in", pause, "error", err)
		select {
		case <-time.After(pause):
			if err = attempt(); err == nil {
				return true
			}
		case <-sub.life.Done():
		}
	}
	return false
}
