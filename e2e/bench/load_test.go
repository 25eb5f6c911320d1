package bench

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"holdfast/internal/mqtt"
)

const (
	usualPayloadBytes = 256
	// burst is the most messages in one write of a publisher.
	burst = 128
)

// load is a traffic pattern. Every subscriber gets every message, unless they are paired.
type load struct {
	publishers, subscribers int
	qos                     byte
	cleanSessions           bool
	// paired gives each subscriber a publisher of its own, on a topic of their own. Then lead is for each pair.
	paired bool
	// payloadBytes is usualPayloadBytes if 0.
	payloadBytes int
	// window is the most unacknowledged messages of a publisher.
	window int
	// lead is how far the publishers together may be ahead of the slowest subscriber.
	lead int64
	// pace is the pause between a publisher's messages. With it, latency is measured.
	pace time.Duration
}

// outcome is what one run measured.
type outcome struct {
	deliveries int64
	elapsed    time.Duration
	p99        time.Duration
}

// run is a load in progress. A payload starts with its publisher, its number and its send time.
type run struct {
	load
	topic   string
	target  *peer
	clients []*client // the subscribers, then the publishers
	start   time.Time
	sent    atomic.Int64

	subscribing, publishing sync.WaitGroup

	mu        sync.Mutex
	progress  sync.Cond
	received  []int64
	latencies []time.Duration
	err       error
}

var runs atomic.Int64

// drive publishes for the duration. It fails unless every subscriber gets every message, in order.
func (l load) drive(target *peer, duration time.Duration) (outcome, error) {
	parts := []load{l}
	if l.paired {
		pair := l
		pair.publishers, pair.subscribers = 1, 1
		parts = slices.Repeat([]load{pair}, l.publishers)
	}
	var started []*run
	for _, part := range parts {
		r := &run{load: part, topic: fmt.Sprint("load/", runs.Add(1)), target: target, received: make([]int64, part.subscribers)}
		r.progress.L = &r.mu
		defer r.end()
		if err := r.connect(); err != nil {
			return outcome{}, err
		}
		started = append(started, r)
	}

	start := time.Now()
	for _, r := range started {
		r.begin(start, duration)
	}
	var result outcome
	var latencies []time.Duration
	for _, r := range started {
		r.publishing.Wait()
		if err := r.await(r.sent.Load()); err != nil {
			return outcome{}, err
		}
		result.deliveries += r.sent.Load() * int64(r.subscribers)
		latencies = append(latencies, r.latencies...)
	}
	if result.elapsed = time.Since(start); len(latencies) > 0 {
		slices.Sort(latencies)
		result.p99 = latencies[len(latencies)*99/100]
	}
	return result, nil
}

func (r *run) begin(start time.Time, duration time.Duration) {
	r.start = start
	for i, c := range r.clients {
		if i < r.subscribers {
			r.subscribing.Go(func() { r.fail(r.receive(c, i)) })
		} else {
			r.publishing.Go(func() { r.fail(r.publish(c, i-r.subscribers, start.Add(duration))) })
		}
	}
}

func (r *run) clientID(i int) string { return fmt.Sprintf("load-%s-%d", r.topic[len("load/"):], i) }

func (r *run) connect() error {
	for i := range r.subscribers + r.publishers {
		address, subscribes := r.target.publishTo, i < r.subscribers
		if subscribes {
			address = r.target.subscribeOn
		}
		c, err := r.target.dial(address, r.clientID(i), subscribes && !r.cleanSessions)
		if err != nil {
			return err
		}
		if r.clients = append(r.clients, c); subscribes {
			if err := c.subscribe(r.qos, r.topic+"/#"); err != nil {
				return err
			}
		}
	}
	return nil
}

// end also removes the sessions, so that one run's subscribers do not weigh on the next.
func (r *run) end() {
	for _, c := range r.clients {
		c.close()
	}
	r.subscribing.Wait()
	r.publishing.Wait()
	for i := range r.subscribers {
		if c, err := r.target.dial(r.target.subscribeOn, r.clientID(i), false); err == nil {
			c.close()
		}
	}
}

func (r *run) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = errors.Join(r.err, err)
	r.progress.Broadcast()
}

// await returns once every subscriber has that many messages, or something has failed.
func (r *run) await(count int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.err == nil && slices.Min(r.received) < count {
		r.progress.Wait()
	}
	return r.err
}

func (r *run) publish(c *client, publisher int, until time.Time) error {
	packet := mqtt.Publish{Topic: fmt.Sprintf("%s/%d", r.topic, publisher), QoS: r.qos, Payload: make([]byte, cmp.Or(r.payloadBytes, usualPayloadBytes))}
	binary.BigEndian.PutUint32(packet.Payload, uint32(publisher))
	window := min(r.window, c.receiveMax)
	var out []byte
	for number, unacked := uint64(0), 0; time.Now().Before(until); {
		if r.pace > 0 {
			time.Sleep(time.Until(r.start.Add(time.Duration(number) * r.pace)))
		}
		if r.await(r.sent.Load()-r.lead) != nil {
			return nil
		}
		count := min(burst, window-unacked)
		binary.BigEndian.PutUint64(packet.Payload[12:], uint64(time.Since(r.start)))
		out = out[:0]
		for range count {
			binary.BigEndian.PutUint64(packet.Payload[4:], number)
			packet.PacketID = uint16(number%65535) + 1
			out, number = packet.Append(out, r.target.version), number+1
		}
		r.sent.Add(int64(count))
		if _, err := c.conn.Write(out); err != nil {
			return err
		}
		if unacked += count * int(r.qos); unacked == window {
			acked, err := c.readAcks()
			if err != nil {
				return err
			}
			unacked -= acked
		}
	}
	return nil
}

func (c *client) readAcks() (count int, err error) {
	if err := c.reader.Fill(); err != nil {
		return 0, err
	}
	for frame, ok := c.reader.Next(); ok; frame, ok = c.reader.Next() {
		if ack, err := c.decoder.Ack(frame); err != nil || ack.Reason.Failed() {
			return 0, fmt.Errorf("publish refused: %s: %w", ack.Reason, err)
		}
		count++
	}
	return count, nil
}

func (r *run) receive(c *client, subscriber int) error {
	due := make([]uint64, r.publishers)
	var packet mqtt.Publish
	var acks []byte
	for total := int64(0); ; acks = acks[:0] {
		if err := c.reader.Fill(); err != nil {
			return fmt.Errorf("subscriber %d has %d of %d messages: %w", subscriber, total, r.sent.Load(), err)
		}
		for frame, ok := c.reader.Next(); ok; frame, ok = c.reader.Next() {
			if err := c.decoder.Publish(frame, &packet); err != nil {
				return err
			}
			publisher, number := binary.BigEndian.Uint32(packet.Payload), binary.BigEndian.Uint64(packet.Payload[4:])
			if number != due[publisher] {
				return fmt.Errorf("subscriber %d got message %d of publisher %d where %d was due", subscriber, number, publisher, due[publisher])
			}
			due[publisher], total = number+1, total+1
			if packet.QoS > 0 {
				acks = mqtt.Ack{Type: mqtt.PUBACK, PacketID: packet.PacketID}.Append(acks, r.target.version)
			}
			if r.pace > 0 {
				r.latencies = append(r.latencies, time.Since(r.start)-time.Duration(binary.BigEndian.Uint64(packet.Payload[12:])))
			}
		}
		if len(acks) > 0 {
			if _, err := c.conn.Write(acks); err != nil {
				return err
			}
		}
		r.mu.Lock()
		r.received[subscriber] = total
		r.mu.Unlock()
		r.progress.Broadcast()
	}
}
