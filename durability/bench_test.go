package durability

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"holdfast/router"
)

// pipeline is what the broker asks of the log: append a batch, deliver it, acknowledge it.
type pipeline struct {
	log     *Log
	targets []Target
	batch   int
	message *router.Message
	entries []Entry
}

func newPipeline(l *Log, queues, batch int) *pipeline {
	p := &pipeline{log: l, batch: batch, message: message(strings.Repeat("x", 256))}
	for i := range queues {
		p.targets = append(p.targets, Target{queueOf(l, fmt.Sprint(i), KeepAll), "\x01"})
	}
	return p
}

func (p *pipeline) run() {
	tx := p.log.Begin()
	for range p.batch {
		check(tx.Append(p.message, p.targets, false))
	}
	check(p.log.Wait(tx.Commit(), Written))
	for _, target := range p.targets {
		taken := must(target.Queue.Take(ReadOptions{}, p.entries))
		check(p.log.Wait(taken.Position, Written))
		tx = p.log.Begin()
		for i := range taken.Entries {
			tx.Remove(target.Queue, taken.Entries[i].Index)
		}
		tx.Commit()
		p.entries = taken.Entries
	}
}

// One operation is one message, through to its removal from every queue.
func BenchmarkPipeline(b *testing.B) {
	for _, shape := range []struct{ queues, batch int }{{1, 1}, {1, 200}, {20, 200}} {
		for _, disabled := range []bool{false, true} {
			b.Run(fmt.Sprintf("queues=%d/batch=%d/disabled=%t", shape.queues, shape.batch, disabled), func(b *testing.B) {
				p := newPipeline(openLog(b, Options{Dir: b.TempDir(), Disabled: disabled}), shape.queues, shape.batch)
				b.ReportAllocs()
				b.ResetTimer()
				for done := 0; done < b.N; done += shape.batch {
					p.run()
				}
			})
		}
	}
}

// It reports the longest wait for the lock during a checkpoint, beside the time of the whole checkpoint.
func BenchmarkCheckpoint(b *testing.B) {
	for _, state := range []struct{ retained, sessions int }{{1000, 100}, {100_000, 10_000}} {
		b.Run(fmt.Sprintf("retained=%d/sessions=%d", state.retained, state.sessions), func(b *testing.B) {
			l := openLog(b, Options{Dir: b.TempDir()})
			m := message(strings.Repeat("x", 256))
			tx := l.Begin()
			for i := range state.retained {
				m.Topic = fmt.Sprintf("site/%d/%d", i/100, i)
				check(tx.Append(m, nil, true))
			}
			for i := range state.sessions {
				q := tx.CreateQueue(fmt.Sprint("client/", i), KeepAll)
				tx.Put(q, "subscription", []byte("site/#"))
				check(tx.Append(m, []Target{{Queue: q}}, false))
			}
			tx.Commit()
			l.compactor.mu.Lock()
			defer l.compactor.mu.Unlock()
			var locked time.Duration
			for b.Loop() {
				done := make(chan struct{})
				go func() {
					must2(l.checkpoint())
					close(done)
				}()
				var longest time.Duration
				for running := true; running; {
					select {
					case <-done:
						running = false
					case <-time.After(100 * time.Microsecond):
						start := time.Now()
						l.Begin().Commit()
						longest = max(longest, time.Since(start))
					}
				}
				locked += longest
			}
			b.ReportMetric(locked.Seconds()*1000/float64(b.N), "locked-ms/op")
			b.ReportMetric(float64(l.store.CheckpointBytes())/(1<<20), "checkpoint-MiB")
		})
	}
}
