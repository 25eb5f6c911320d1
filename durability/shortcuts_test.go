package durability

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

// The cache shares the memory of a sizeable message with its commit, which later commits must leave alone.
func TestSizeableMessagesStayWholeAmongSmallOnes(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec Codec) {
		l := openLog(t, Options{Dir: t.TempDir(), Codec: codec})
		q := queueOf(l, "q", KeepAll)
		var want []string
		for _, commit := range [][]int{{1}, {40 << 10}, {1}, {1, 64 << 10, 1}, {64 << 10, 64 << 10}, {72<<10 - 60}, {1}, {64 << 10}} {
			tx := l.Begin()
			for _, size := range commit {
				want = append(want, strings.Repeat(string(rune('a'+len(want))), size))
				check(tx.Append(message(want[len(want)-1]), []Target{{Queue: q}}, false))
			}
			if position := tx.Commit(); len(want)%2 == 0 {
				check(l.Wait(position, Written))
			}
		}
		equal(t, "from the cache", strings.Join(payloads(q), ",") == strings.Join(want, ","), true)
		equal(t, "from the disk", strings.Join(payloads(queueOf(reopen(t, l), "q", KeepAll)), ",") == strings.Join(want, ","), true)
	})
}

func TestRemoveRangeIsRemoveOfEachIndex(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, keep := range []Keep{KeepAll, KeepAttributes} {
		l := openLog(t, Options{Dir: t.TempDir()})
		ranged, single := queueOf(l, "ranged", keep), queueOf(l, "single", keep)
		for n := range 2000 {
			must(publish(l, message(strconv.Itoa(n)), ranged, single))
		}
		must(ranged.Take(ReadOptions{MaxCount: 1500}, nil))
		must(single.Take(ReadOptions{MaxCount: 1500}, nil))
		for n := range 16 {
			tx, from := l.Begin(), random.Uint64N(2100)
			before := from + random.Uint64N(uint64(n*n*2+2))
			tx.RemoveRange(ranged, from, before)
			for index := from; index < before; index++ {
				tx.Remove(single, index)
			}
			tx.Commit()
			equal(t, "counts", []int64{int64(ranged.Len()), int64(ranged.Waiting()), ranged.Bytes()}, []int64{int64(single.Len()), int64(single.Waiting()), single.Bytes()})
		}
		want := payloads(single)
		equal(t, "entries", payloads(ranged), want)
		if keep == KeepAll {
			equal(t, "after a restart", payloads(queueOf(reopen(t, l), "ranged", keep)), want)
		}
	}
}
