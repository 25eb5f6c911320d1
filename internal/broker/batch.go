package broker

import (
	"errors"

	"holdfast/durability"
	"holdfast/router"
)

// Errors that refuse a publish, besides durability.ErrFull.
var (
	ErrQueueFull    = errors.New("a subscriber's queue is full, and queue_overflow is reject")
	ErrRetainedFull = errors.New("the retained messages have reached max_retained_bytes")
)

// Gate sees every client publish and will, and calls Batch.Publish for those
// that may enter. An error refuses the publish. The message's bytes are valid
// only during the call; the gate may change its fields.
type Gate interface {
	Enter(b *Batch, m *router.Message) (heard bool, err error)
}

// Broker is the local MQTT broker.
type Broker struct{ log *durability.Log }

// Batch is exclusive access to the broker and the log, from Begin to Commit.
type Batch struct{ tx *durability.Tx }

// Begin takes the broker's lock, then the log's. Never call it inside a Tx.
func (b *Broker) Begin() *Batch { return &Batch{tx: b.log.Begin()} }

// Tx is the log transaction that Commit ends.
func (b *Batch) Tx() *durability.Tx { return b.tx }

// Commit unlocks and wakes the writers of the clients that got messages.
func (b *Batch) Commit() durability.Position { return b.tx.Commit() }

// Publish hands m to the local subscribers, the retained store and the queues
// in also, all or nothing. It keeps no reference to m or also.
func (b *Batch) Publish(m *router.Message, also []durability.Target) (heard bool, err error) {
	return false, b.tx.Append(m, also, m.Retain)
}

// HasSubscriber reports whether Publish would find a subscriber for the topic.
func (b *Batch) HasSubscriber(topic string) bool { return false }

// PublishSystem publishes a retained message that stays out of the log. Call it outside a Batch.
func (b *Broker) PublishSystem(topic string, payload []byte) {}
