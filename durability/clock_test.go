package durability

import (
	"errors"
	"testing"
	"time"

	"holdfast/durability/internal/record"
	"holdfast/internal/api/clock"
	"holdfast/router"
)

func arrivals(l *Log, q *Queue) map[string]int64 {
	times := map[string]int64{}
	for _, e := range must(q.Peek(ReadOptions{}, nil)) {
		times[string(e.Message.Payload)] = e.Message.ArrivedUnixMs
	}
	tx := l.Begin()
	defer tx.Commit()
	tx.Retained("", func(m *router.Message) bool {
		times["retained "+string(m.Payload)] = m.ArrivedUnixMs
		return true
	})
	return times
}

func TestMessagesKeepTheirAgeWhenTheClockIsSet(t *testing.T) {
	const day = int64(24 * time.Hour / time.Millisecond)
	for _, by := range []int64{10 * day, -10 * day} {
		for _, checkpointed := range []bool{false, true} {
			l := openLog(t, Options{Dir: t.TempDir()})
			q, memory := queueOf(l, "q", KeepAll), queueOf(l, "memory", KeepNothing)
			start := clock.NowUnixMs() - 1000
			add := func(payload string, arrived int64) {
				tx := l.Begin()
				defer tx.Commit()
				check(tx.Append(&router.Message{Topic: payload, Payload: []byte(payload), ArrivedUnixMs: arrived}, []Target{{Queue: q}, {Queue: memory}}, true))
			}
			expect := func(q *Queue, older, early, late int64) {
				t.Helper()
				equal(t, "arrivals", arrivals(l, q), map[string]int64{
					"older": older, "early": early, "late": late, "retained older": older, "retained early": early, "retained late": late,
				})
			}
			add("older", start-day)
			add("early", start)
			for _, offset := range []int64{by / 2, by} {
				tx := l.Begin()
				tx.SetClockOffset(offset, start)
				tx.Commit()
			}
			add("late", start+1)
			expect(q, start-day-by, start, start+1)
			equal(t, "in memory", arrivals(l, memory)["early"], start)

			if checkpointed {
				l.compactor.mu.Lock()
				check(l.reclaim(true))
				l.compactor.mu.Unlock()
			}
			l = reopen(t, l)
			q = queueOf(l, "q", KeepAll)
			expect(q, start-day, start+by, start+1+by)
			equal(t, "expired too early", must(q.Expire(min(start-day, start+by)+999, time.Second)), 0)
			before := map[bool]int{true: 2, false: 1}[by < 0]
			equal(t, "expired in time", must(q.Expire(start+by+1000, time.Second)), 3-before)
		}
	}
}

func TestAStoredCorrectionIsReadAndANewerOneRefused(t *testing.T) {
	l := openLog(t, Options{Dir: t.TempDir()})
	q := queueOf(l, "q", KeepAll)
	must(publish(l, &router.Message{Topic: "t", Payload: []byte("m"), ArrivedUnixMs: 150}, q))
	tx := l.Begin()
	tx.Put(tx.CreateQueue(clockQueue, KeepAttributes), "0", []byte(`{"version":1,"number":0,"before_seq":2,"from_unix_ms":100,"until_unix_ms":200,"by_ms":5000}`))
	tx.Commit()
	l = reopen(t, l)
	equal(t, "arrival", arrivals(l, queueOf(l, "q", KeepAll))["m"], 5150)

	tx = l.Begin()
	tx.write(&record.Record{Kind: record.Put, Numbers: record.Numbers{Queue: l.byName[clockQueue].id}, Name: "1", Value: []byte(`{"version":2}`)})
	tx.Commit()
	check(l.Close())
	if _, err := Open(l.options); !errors.Is(err, ErrNewerVersion) {
		t.Errorf("got %v", err)
	}
}
