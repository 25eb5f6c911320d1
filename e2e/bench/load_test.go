package bench

import (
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
	payloadBytes = 256
	// burst is the most messages in one write of a publisher.
	burst = 128
)

// load is a traffic pattern. Every subscriber gets every message.
type load struct {
	publishers, subscribers int
	qos                     byte
	cleanSessions           bool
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
	version mqtt.Version
	start   time.Time
	sent    atomic.Int64

	mu        sync.Mutex
	progress  sync.Cond
	received  []int64
	latencies []time.Duration
	err       error
}

var runs atomic.Int64

// drive publishes for the duration. It fails unless every subscriber gets every message, in order.
func (l load) drive(target *peer, duration time.Duration) (outcome, error) {
	r := &run{load: l, topic: fmt.Sprint("load/", runs.Add(1)), version: target.version, received: make([]int64, l.subscribers)}
	r.progress.L = &r.mu
	var clients []*client
	var subscribing, publishing sync.WaitGroup
	defer func() {
		for _, c := range clients {
			c.close()
		}
		subscribing.Wait()
		r.endSessions(target.subscribeOn)
	}()
	for i := range l.subscribers + l.publishers {
		c, err := r.connect(target, i)
		if err != nil {
			return outcome{}, err
		}
		clients = append(clients, c)
	}

	r.start = time.Now()
	for i, c := range clients {
		if i < l.subscribers {
			subscribing.Go(func() { r.fail(r.receive(c, i)) })
		} else {
			publishing.Go(func() { r.fail(r.publish(c, i-l.subscribers, r.start.Add(duration))) })
		}
	}
	publishing.Wait()
	if err := r.await(r.sent.Load()); err != nil {
		return outcome{}, err
	}
	result := outcome{deliveries: r.sent.Load() * int64(l.subscribers), elapsed: time.Since(r.start)}
	if len(r.latencies) > 0 {
		slices.Sort(r.latencies)
		result.p99 = r.latencies[len(r.latencies)*99/100]
	}
	return result, nil
}

func (r *run) clientID(i int) string { return fmt.Sprintf("load-%s-%d", r.topic[len("load/"):], i) }

func (r *run) connect(target *peer, i int) (*client, error) {
	if i >= r.subscribers {
		return dial(target.publishTo, r.version, r.clientID(i), false)
	}
	c, err := dial(target.subscribeOn, r.version, r.clientID(i), !r.cleanSessions)
	if err != nil {
		return nil, err
	}
	return c, c.subscribe(r.qos, r.topic+"/#")
}

// endSessions keeps one run's subscribers from weighing on the next.
func (r *run) endSessions(address string) {
	for i := range r.subscribers {
		if c, err := dial(address, r.version, r.clientID(i), false); err == nil {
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
	packet := mqtt.Publish{Topic: fmt.Sprintf("%s/%d", r.topic, publisher), QoS: r.qos, Payload: make([]byte, payloadBytes)}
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
			out, number = packet.Append(out, r.version), number+1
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
				acks = mqtt.Ack{Type: mqtt.PUBACK, PacketID: packet.PacketID}.Append(acks, r.version)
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
