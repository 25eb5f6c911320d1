package durability

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"holdfast/internal/testenv"
	"holdfast/router"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func openLog(t testing.TB, options Options) *Log {
	t.Helper()
	l := must(Open(options))
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func reopen(t testing.TB, l *Log) *Log {
	t.Helper()
	check(l.Close())
	return openLog(t, l.options)
}

func queueOf(l *Log, name string, keep Keep) *Queue {
	tx := l.Begin()
	defer tx.Commit()
	return tx.CreateQueue(name, keep)
}

func message(payload string) *router.Message {
	return &router.Message{Topic: "t", Payload: []byte(payload), QoS: 1, ArrivedUnixMs: 1000}
}

func publish(l *Log, m *router.Message, queues ...*Queue) (Position, error) {
	var targets []Target
	for _, q := range queues {
		targets = append(targets, Target{Queue: q})
	}
	tx := l.Begin()
	err := tx.Append(m, targets, m.Retain)
	return tx.Commit(), err
}

func payloads(q *Queue) (all []string) {
	for _, e := range must(q.Peek(ReadOptions{}, nil)) {
		all = append(all, string(e.Message.Payload))
	}
	return all
}

func retainedOf(l *Log) map[string]string {
	values := map[string]string{}
	tx := l.Begin()
	defer tx.Commit()
	tx.Retained("#", func(m *router.Message) bool {
		values[m.Topic] = string(m.Payload)
		return true
	})
	return values
}

func eachCodec(t *testing.T, test func(*testing.T, Codec)) {
	t.Parallel()
	for _, codec := range []Codec{CodecBinary, CodecJSON} {
		t.Run(string(codec), func(t *testing.T) {
			t.Parallel()
			test(t, codec)
		})
	}
}

func TestEveryFieldSurvivesARestartAndAChangeOfCodec(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec Codec) {
		l := openLog(t, Options{Dir: t.TempDir(), Codec: codec})
		m := router.Message{
			Topic: "a/ü", Payload: []byte("\x00\xff\n\""), Properties: router.Properties{1, 1},
			ArrivedUnixMs: 5, ExpiresUnixMs: 1 << 50, QoS: 2, Retain: true,
		}
		tx := l.Begin()
		q := tx.CreateQueue("client/\xff", KeepAll)
		tx.Put(q, "key\x00", []byte("value"))
		check(tx.Append(&m, []Target{{q, "\x01tag"}}, true))
		tx.Commit()
		for _, next := range []Codec{CodecJSON, CodecBinary, CodecJSON} {
			check(l.Close())
			l = openLog(t, Options{Dir: l.options.Dir, Codec: next})
			q = l.Queues("client/")[0]
			equal(t, "entries", must(q.Peek(ReadOptions{}, nil)), []Entry{{Index: 1, Tag: "\x01tag", Message: m}})
			equal(t, "bytes", q.Bytes(), int64(m.Size()))
			equal(t, "retained", retainedOf(l), map[string]string{m.Topic: string(m.Payload)})
			tx = l.Begin()
			value := maps.Collect(tx.Attributes(q))["key\x00"]
			tx.Commit()
			equal(t, "attribute", string(value), "value")
		}
	})
}

func TestBegunEntriesAreResentAndNeitherExpireNorOverflow(t *testing.T) {
	t.Parallel()
	l := openLog(t, Options{Dir: t.TempDir()})
	q := queueOf(l, "q", KeepAll)
	for _, payload := range []string{"a", "b", "c", "d"} {
		must(publish(l, message(payload), q))
	}
	taken := must(q.Take(ReadOptions{MaxCount: 2}, nil))
	equal(t, "first take", fmt.Sprint(len(taken.Entries), taken.Next, taken.Entries[0].Resent, q.Waiting()), fmt.Sprint(2, 3, false, 2))

	l = reopen(t, l)
	q = queueOf(l, "q", KeepAll)
	tx := l.Begin()
	tx.DropOldest(q)
	tx.Commit()
	equal(t, "after overflow", payloads(q), []string{"a", "b", "d"})
	taken = must(q.Take(ReadOptions{NowUnixMs: 9000, MaxAge: time.Second}, nil))
	equal(t, "second take", fmt.Sprint(len(taken.Entries), taken.Expired, taken.Entries[1].Resent, q.Waiting()), fmt.Sprint(2, 1, true, 0))
}

func TestExpireRemovesOnlyWhatHasExpired(t *testing.T) {
	t.Parallel()
	l := openLog(t, Options{Dir: t.TempDir()})
	q := queueOf(l, "q", KeepAll)
	for i := range 2000 {
		m := message(fmt.Sprint(i))
		if i%100 == 7 {
			m.ExpiresUnixMs = int64(2000 + i)
		}
		must(publish(l, m, q))
	}
	q = queueOf(reopen(t, l), "q", KeepAll)
	equal(t, "too early", must(q.Expire(2000, 0)), 0)
	equal(t, "half", must(q.Expire(3000, 0)), 10)
	equal(t, "the rest", must(q.Expire(4000, 0)), 10)
	equal(t, "by age", must(q.Expire(4000, 3*time.Second)), 1980)
}

func TestReadLimits(t *testing.T) {
	t.Parallel()
	l := openLog(t, Options{Dir: t.TempDir(), SyncInterval: time.Hour})
	q := queueOf(l, "q", KeepAll)
	for i := range 5 {
		if position := must(publish(l, message("123456789"), q)); i == 1 {
			check(l.Wait(position, Synced))
		}
	}
	for options, want := range map[ReadOptions]int{
		{}: 5, {From: 2, Before: 4}: 2, {MaxCount: 3}: 3, {MaxBytes: 1}: 1, {MaxBytes: 39}: 3, {SyncedOnly: true}: 2, {From: 9}: 0,
	} {
		equal(t, fmt.Sprintf("%+v", options), len(must(q.Peek(options, nil))), want)
	}
}

func TestWhatIsNotDurableWritesNothing(t *testing.T) {
	t.Parallel()
	l := openLog(t, Options{Dir: t.TempDir(), RetainedInMemory: true})
	half := queueOf(l, "half", KeepAttributes)
	before := l.End()
	q := queueOf(l, "q", KeepNothing)
	m := message("a")
	m.Retain = true
	must(publish(l, m, q, half))
	must(half.Take(ReadOptions{}, nil))
	tx := l.Begin()
	tx.Put(q, "k", nil)
	tx.Remove(half, 1)
	tx.Commit()
	equal(t, "end", l.End(), before)
	equal(t, "queue", payloads(q), []string{"a"})
	equal(t, "retained", retainedOf(l), map[string]string{"t": "a"})
}

func TestADisabledLogTouchesNoFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	l := openLog(t, Options{Dir: dir, Disabled: true})
	q := queueOf(l, "q", KeepAll)
	equal(t, "position", must(publish(l, message("a"), q)), 0)
	equal(t, "synced entries", len(must(q.Peek(ReadOptions{SyncedOnly: true}, nil))), 1)
	equal(t, "files", len(must(os.ReadDir(dir))), 0)
}

func TestASecondOpenIsRefused(t *testing.T) {
	t.Parallel()
	l := openLog(t, Options{Dir: t.TempDir()})
	if _, err := Open(l.options); !errors.Is(err, ErrLocked) {
		t.Fatal(err)
	}
}

func TestACommitThatNobodyWaitsForIsSynced(t *testing.T) {
	t.Parallel()
	l := openLog(t, Options{Dir: t.TempDir()})
	position := must(publish(l, message("a"), queueOf(l, "q", KeepAll)))
	testenv.Eventually(t, "the sync", func() bool { return l.Reached(position, Synced) })
	check(l.Close())
	if _, err := publish(l, message("b"), l.Queues("")...); !errors.Is(err, ErrClosed) {
		t.Fatal(err)
	}
}

// Small segments and a small limit keep rotation, checkpoints and compaction busy
// while messages flow; the slow queue's reader falls out of the cache.
func TestConcurrentPublishersAndReadersKeepOrder(t *testing.T) {
	t.Parallel()
	const publishers, each = 3, 400
	l := openLog(t, Options{Dir: t.TempDir(), MaxSegmentBytes: 256 << 10, MaxDiskBytes: 14 << 20})
	fast, slow := queueOf(l, "fast", KeepAll), queueOf(l, "slow", KeepAll)
	var group sync.WaitGroup
	for p := range publishers {
		group.Go(func() {
			for i := 0; i < each; {
				targets := []*Queue{fast, slow}[:1+min(1, i%4)]
				position, err := publish(l, message(fmt.Sprintf("%d %d %s", p, i, strings.Repeat("x", 16<<10))), targets...)
				if errors.Is(err, ErrFull) {
					time.Sleep(time.Millisecond)
					continue
				}
				check(errors.Join(err, l.Wait(position, Level(i%50/49))))
				i++
			}
		})
	}
	consume := func(q *Queue, count int) {
		last := slices.Repeat([]int{-1}, publishers)
		for count > 0 {
			taken := must(q.Take(ReadOptions{MaxCount: 16}, nil))
			tx := l.Begin()
			for _, e := range taken.Entries {
				var p, i int
				must(fmt.Sscan(string(e.Message.Payload[:12]), &p, &i))
				if i <= last[p] || !tx.Remove(q, e.Index) {
					t.Errorf("%s: publisher %d: %d after %d", q.Name(), p, i, last[p])
				}
				last[p], count = i, count-1
			}
			tx.Commit()
			time.Sleep(100 * time.Microsecond)
		}
	}
	group.Go(func() { consume(fast, publishers*each) })
	testenv.Eventually(t, "a backlog", func() bool { return slow.Bytes() > cacheBytes })
	consume(slow, publishers*each*3/4)
	group.Wait()
	equal(t, "left, and lost", []int{fast.Len(), slow.Len(), int(l.Stats().LostMessages)}, []int{0, 0, 0})
}
