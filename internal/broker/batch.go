package broker

import (
	"time"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/router"
)

// Gate sees every client publish, will and $SYS message, and plans and applies those
// that may enter. An error refuses the publish. The message's bytes are valid
// only during the call; the gate may change its fields.
type Gate interface {
	Enter(b *Batch, from Publisher, m *router.Message) (heard bool, err error)
}

type openGate struct{}

func (openGate) Enter(b *Batch, from Publisher, m *router.Message) (bool, error) {
	return b.publish(from, m, m.Retain && !from.System)
}

// Batch is exclusive access to the broker and the log, from Begin to Commit.
type Batch struct {
	broker    *Broker
	tx        *durability.Tx
	began     time.Time
	nowUnixMs int64
	steps     int                 // of work since the last look at the clock
	earlier   durability.Position // of the slices that it has already committed

	touched []*conn // those that may have something new to send

	// Scratch space for one message.
	message  router.Message
	plan     Plan
	mustSync bool
	// publishing, unless nil, is the client's PUBLISH that is being handled.
	publishing *packet
	// lastingPayload, unless nil, starts a payload that will never change, and so may be kept without a copy.
	lastingPayload *byte
}

// Begin takes the broker's lock, then the log's. Never call it inside a Tx.
func (b *Broker) Begin() *Batch {
	b.mu.Lock()
	b.batch.tx = b.log.Begin()
	b.batch.began = time.Now()
	b.batch.nowUnixMs = clock.UnixMs(b.batch.began)
	return &b.batch
}

// Tx is the log transaction that Commit ends.
func (b *Batch) Tx() *durability.Tx { return b.tx }

// RequireSync makes the acknowledgement of the publish that is entering wait for a sync, whatever the policy.
func (b *Batch) RequireSync() { b.mustSync = true }

// Commit unlocks, and starts sending to the clients that got messages.
func (b *Batch) Commit() durability.Position {
	var few [8]*conn
	position, claimed := b.commit(few[:0])
	for _, c := range claimed {
		go c.writer.writeLoop()
	}
	return position
}

// commit unlocks, and appends to claimed each connection whose writer the caller must now run.
func (b *Batch) commit(claimed []*conn) (durability.Position, []*conn) {
	b.broker.makeRoom(b, 0)
	position := max(b.tx.Commit(), b.earlier)
	b.earlier, b.steps = 0, 0
	for _, c := range b.touched {
		c.touched = false
		c.writer.tieReplies(position)
		if c.writer.claim() {
			claimed = append(claimed, c)
		}
	}
	clear(b.touched)
	b.touched = b.touched[:0]
	b.message, b.publishing, b.lastingPayload = router.Message{}, nil, nil
	b.plan.Reset()
	broker := b.broker
	broker.mu.Unlock()
	broker.log.Pace(position) // QoS 0 waits for no acknowledgement, yet may be retained or archived
	return position, claimed
}

func (b *Batch) touch(c *conn) {
	if !c.touched {
		c.touched = true
		b.touched = append(b.touched, c)
	}
}

// match returns who may hear a topic. The result is valid until the next call.
func (b *Batch) match(topic string) *match {
	index := &b.broker.index
	if p := b.publishing; p != nil && p.foreseen.match != nil && p.foreseen.generation == index.generation && p.publish.Topic == topic {
		return p.foreseen.match
	}
	return index.match(topic)
}

// enter passes a client's own message through the gate.
func (b *Batch) enter(from Publisher, m router.Message) (heard bool, err error) {
	b.message = m
	return b.enterMessage(from)
}

// enterMessage is enter for b.message.
func (b *Batch) enterMessage(from Publisher) (heard bool, err error) {
	b.mustSync = false
	return b.broker.gate.Enter(b, from, &b.message)
}

// publishRefused gives the subscribers a refused message whose publisher cannot
// be told to try again. At QoS 0 it needs no room anywhere. The retained value
// that it should have replaced is out of date, and goes [3.1.1 MQTT-3.3.1-7].
func (b *Batch) publishRefused(from Publisher, m router.Message) {
	if m.Retain {
		b.tx.ClearRetained(m.Topic)
	}
	b.message = m
	if _, err := b.publish(from, &b.message, false); err != nil {
		b.message.QoS = 0
		_, _ = b.publish(from, &b.message, false)
	}
}
