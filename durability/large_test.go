package durability

import (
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
