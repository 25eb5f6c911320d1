package broker

import (
	"holdfast/durability"
	"holdfast/router"
)

type oldGate interface {
	Enter(b *Batch, m *router.Message) (heard bool, err error)
}

type oldGateAdapter struct{ oldGate }

func (g oldGateAdapter) Enter(b *Batch, from Publisher, m *router.Message) (bool, error) {
	b.from = from
	defer func() { b.from = Publisher{} }()
	return g.oldGate.Enter(b, m)
}

// Publish plans and applies m.
func (b *Batch) Publish(m *router.Message, also []durability.Target) (heard bool, err error) {
	b.plan.Reset()
	f := b.planForm(&b.plan, b.from, m, m.Retain)
	if err = f.Refusal; err == nil {
		err = b.Apply(f, m, also)
	}
	return err == nil && f.Heard(), err
}

// HasSubscriber reports whether Publish would find a subscriber for the topic.
func (b *Batch) HasSubscriber(topic string) bool {
	found := b.broker.index.match(topic)
	return len(found.recipients) > 0 || len(found.groups) > 0
}

// Rejects reports whether Publish would now give ErrQueueFull.
func (b *Batch) Rejects(m *router.Message) bool {
	b.plan.Reset()
	return b.planForm(&b.plan, b.from, m, false).Refusal != nil
}

// Resent reports whether the message at the gate may have been here before.
func (b *Batch) Resent() bool { return b.from.Resent }
