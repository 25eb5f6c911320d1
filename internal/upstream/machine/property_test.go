package machine

import (
	"flag"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"holdfast/internal/upstream/classify"
	"holdfast/ledger"
)

// TestInvariantsHoldUnderFaults interleaves reloads, crashes, replays, commands
// and faults of the link, broker, lease and store. The world checks both
// invariants at every step; at the end the session must finish unaided.
// Search further with -rapid.seed and -rapid.checks.
func TestInvariantsHoldUnderFaults(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "200", "rapid.steps": "150"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			_ = f.Value.Set(value)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, commands, telemetry)
		w.identifiers, w.copyPerFilter = rapid.Bool().Draw(t, "identifiers"), rapid.Bool().Draw(t, "copyPerFilter")
		w.settings.Exclusive = rapid.Bool().Draw(t, "exclusive")
		w.settings.BarrierTopic = rapid.SampledFrom([]string{"", barrierTopic}).Draw(t, "barrier")
		w.crash()
		t.Repeat(events(w))
		finishUnaided(w)
	})
}

func events(w *world) map[string]func(*rapid.T) {
	filters := slices.Sorted(maps.Keys(prefixes))
	steps := func(t *rapid.T) {
		for range rapid.IntRange(1, 25).Draw(t, "steps") {
			w.step()
		}
	}
	rarely := func(t *rapid.T) bool { return rapid.IntRange(0, 4).Draw(t, "rarely") == 3 }
	return map[string]func(*rapid.T){
		"step": steps, "step on": steps, "step further": steps, "step yet further": steps,
		"run":     func(*rapid.T) { w.runFor(grace / 2) },
		"deliver": func(*rapid.T) { w.deliver() },
		"publish": func(t *rapid.T) { w.send(rapid.SampledFrom([]string{"cmd/1", "cmd/1/2", "t/1", "x"}).Draw(t, "topic")) },
		"reload": func(t *rapid.T) {
			w.want(rapid.SliceOfDistinct(rapid.SampledFrom(filters), rapid.ID).Draw(t, "filters")...)
		},
		"policy": func(t *rapid.T) {
			w.setPolicy(rapid.SampledFrom([]classify.Policy{classify.Hold, classify.Drain, classify.Park}).Draw(t, "policy"))
		},
		"crash":       func(t *rapid.T) { when(rarely(t), w.crash) },
		"cut":         func(t *rapid.T) { when(rarely(t), w.dropConnection) },
		"store fault": func(t *rapid.T) { w.storeDown, w.losesWriteAck = rarely(t), rarely(t) },
		"broker fault": func(t *rapid.T) {
			w.brokerDown, w.hangsUpOnUnsubscribe, w.refusesUnsubscribe = rarely(t), rarely(t), rarely(t)
			when(!w.connected && rarely(t), w.loseSession)
		},
		"old snapshot": func(t *rapid.T) { // a crashed broker brings a removed filter back
			if w.record != nil && w.session && !w.connected && !w.m.cache.cleared && w.m.task == nil {
				if f := w.record.Find(rapid.SampledFrom(filters).Draw(t, "filter")); f != nil && f.State == ledger.Retired {
					w.subscriptions[f.Filter] = 0
					when(w.identifiers, func() { w.subscriptions[f.Filter] = f.SubscriptionID })
				}
			}
		},
		"lose lease": func(t *rapid.T) {
			if w.m.owner && rarely(t) {
				w.dropConnection()
				w.m.LeaseLost()
				w.action = nil // the fence refuses it
			}
		},
		"attest": func(*rapid.T) { when(w.record == nil && w.state() == StateTerminal, func() { w.seed() }) },
		"command": func(t *rapid.T) {
			switch {
			case w.m.retired:
				w.crash()
			case w.m.task != nil && rarely(t):
				w.m.Cancel(w.m.task, errInjected)
			case rarely(t):
				_, _ = w.begin(rapid.SampledFrom([]Kind{Drain, Verify, Reset, Retire}).Draw(t, "kind"))
			}
		},
	}
}

func when(condition bool, do func()) {
	if condition {
		do()
	}
}

func (w *world) begin(kind Kind) (*Task, error) {
	task := &Task{Kind: kind}
	if needsLease, err := w.m.MayBegin(task); err == nil && needsLease {
		w.m.Acquired()
	}
	return task, w.m.Begin(w.now, task)
}

func finishUnaided(w *world) {
	w.storeDown, w.losesWriteAck, w.brokerDown, w.hangsUpOnUnsubscribe, w.refusesUnsubscribe = false, false, false, false, false
	w.setPolicy(classify.Drain)
	w.run(time.Hour, func() bool { return w.m.task == nil && w.action == nil })
	if w.m.retired {
		w.crash()
	}
	w.runFor(2 * time.Second)
	if w.record == nil { // a crash before the first baseline was written
		w.seed()
	}
	w.runFor(maxRetryDelay + w.settings.Backoff.MaxDelay)
	w.reach(StateFull)
	w.runFor(2 * time.Second)
	var wanted []string
	for _, route := range w.settings.Routes {
		wanted = append(wanted, route.Filter)
	}
	slices.Sort(wanted)
	if held := slices.Sorted(maps.Keys(w.subscriptions)); !slices.Equal(held, wanted) || !slices.Equal(w.record.Live(), wanted) || len(w.queue) > 0 {
		w.t.Fatalf("wanted %v; the broker has %v and %d messages, the ledger %v", wanted, held, len(w.queue), w.record.Live())
	}
}
