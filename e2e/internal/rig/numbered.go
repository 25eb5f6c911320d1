package rig

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/internal/testenv"
)

const redialPause = 10 * time.Millisecond

// background runs step over and over until stop is called or the test ends.
func background(t testing.TB, step func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			step(ctx)
			time.Sleep(redialPause)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// Stream publishes the payloads 0, 1, 2 and so on at QoS 1. It reconnects, and
// repeats a number until the broker has acknowledged it.
type Stream struct {
	t     testing.TB
	acked atomic.Int64
	stop  func()
}

// StartStream starts publishing, with the given pause between messages.
func StartStream(t testing.TB, address, topic string, pause time.Duration) *Stream {
	s := &Stream{t: t}
	s.stop = background(t, func(ctx context.Context) {
		c, err := Dial(t, address, ClientOptions{})
		if err != nil {
			return
		}
		defer c.Drop()
		for ; ctx.Err() == nil; time.Sleep(pause) {
			if _, err := c.TrySend(&paho.Publish{Topic: topic, QoS: 1, Payload: strconv.AppendInt(nil, s.acked.Load(), 10)}); err != nil {
				return
			}
			s.acked.Add(1)
		}
	})
	return s
}

// Acked returns how many messages the broker has acknowledged.
func (s *Stream) Acked() int { return int(s.acked.Load()) }

// WaitMore waits until count more messages are acknowledged.
func (s *Stream) WaitMore(count int) {
	s.t.Helper()
	goal := s.Acked() + count
	testenv.Eventually(s.t, "the stream to advance", func() bool { return s.Acked() >= goal })
}

// Stop ends the stream and returns how many messages were acknowledged.
func (s *Stream) Stop() int {
	s.stop()
	return s.Acked()
}

// Collector is a persistent QoS 1 subscriber to numbered messages. It
// reconnects by itself and subscribes only once, so a lost session shows as loss.
type Collector struct {
	t           testing.TB
	address, id string
	stop        func()

	mu         sync.Mutex
	seen       map[int]bool
	firsts     []int
	duplicates int
}

// StartCollector returns once the subscription is granted.
func StartCollector(t testing.TB, address, clientID, filter string) *Collector {
	t.Helper()
	c := &Collector{t: t, address: address, id: clientID, seen: map[int]bool{}}
	Connect(t, address, c.options()).Subscribe(filter, 1).Close()
	c.Online()
	return c
}

func (c *Collector) options() ClientOptions {
	return ClientOptions{ID: c.id, Persistent: true, OnMessage: c.record}
}

// Online starts connecting again after Offline.
func (c *Collector) Online() {
	c.stop = background(c.t, func(ctx context.Context) {
		client, err := Dial(c.t, c.address, c.options())
		if err != nil {
			return
		}
		defer client.Drop()
		select {
		case <-client.Paho.Done():
		case <-ctx.Done():
		}
	})
}

// Offline drops the connection and stays away.
func (c *Collector) Offline() { c.stop() }

func (c *Collector) record(message *paho.Publish) {
	number, err := strconv.Atoi(string(message.Payload))
	if err != nil {
		c.t.Errorf("%s got %q on %s, which is not a number", c.id, message.Payload, message.Topic)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen[number] {
		c.duplicates++
		return
	}
	c.seen[number], c.firsts = true, append(c.firsts, number)
}

// Firsts returns the numbers in the order that their first copies came.
func (c *Collector) Firsts() []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.firsts[:len(c.firsts):len(c.firsts)]
}

// Duplicates counts the copies after the first.
func (c *Collector) Duplicates() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.duplicates
}

// ExpectAll waits for the numbers below count, and fails unless their first copies came in order.
func (c *Collector) ExpectAll(count int) {
	c.t.Helper()
	checked := 0
	testenv.Eventually(c.t, c.id+" to get "+strconv.Itoa(count)+" numbered messages", func() bool {
		c.t.Helper()
		for _, number := range c.Firsts()[checked:] {
			if number != checked {
				c.t.Fatalf("%s got %d where %d was due, of %d", c.id, number, checked, count)
			}
			checked++
		}
		return checked >= count
	})
}
