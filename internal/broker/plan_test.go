package broker

import (
	"errors"
	"strings"
	"testing"
	"time"

	"holdfast/internal/config"
	"holdfast/router"
)

// plan plans one form for each topic, and applies none.
func (r *rig) plan(retain bool, payload string, topics ...string) *Plan {
	batch := r.start().Begin()
	defer batch.Commit()
	var p Plan
	for _, topic := range topics {
		batch.Plan(&p, Publisher{}, &router.Message{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: retain, ArrivedUnixMs: time.Now().UnixMilli()})
	}
	return &p
}

func TestPlans(t *testing.T) {
	check(t, []rule{
		{"plan", "planning queues nothing and moves no turn, but forms of one message take turns", func(r *rig) {
			r.connect("a").subscribe("$share/g/#", 1)
			r.connect("b").subscribe("$share/g/#", 1)
			for range 2 {
				p := r.plan(true, "x", "1", "2", "3")
				var got string
				for _, f := range p.Forms {
					got += f.Deliveries[0].ClientID()
				}
				equal(r, "members", got, "aba")
				equal(r, "filter", p.Forms[0].Deliveries[0].SharedFilter(), "$share/g/#")
			}
			r.expectQueued(0)
			equal(r, "retained", r.broker.Stats().Retained, 0)
		}},
		{"plan", "the forms of one message share a queue's room", func(r *rig) {
			r.config.MaxOfflineMessages, r.config.QueueOverflow = 2, config.Reject
			r.connect("s", persistent).subscribe("#", 1).disconnect()
			p := r.plan(false, "x", "1", "2", "3")
			equal(r, "second", p.Forms[1].Deliveries[0].Fate, Enqueue)
			equal(r, "it needs the log", p.Forms[1].LogBytes > 0, true)
			equal(r, "third", p.Forms[2].Deliveries[0].Fate, Refuse)
			equal(r, "refusal", errors.Is(p.Forms[2].Refusal, ErrQueueFull), true)
		}},
		{"plan", "the forms of one message share max_retained_bytes, and a refused one takes none", func(r *rig) {
			r.config.MaxRetainedBytes = 2500
			p := r.plan(true, strings.Repeat("x", 1000), "1", "2", "3", "2")
			for i, refused := range []bool{false, false, true, false} {
				equal(r, "refused", errors.Is(p.Forms[i].Refusal, ErrRetainedFull), refused)
			}
		}},
	})
}
