package dispatch

import (
	"strconv"
	"testing"
)

func TestDigestsAreHeldToMaxMemory(t *testing.T) {
	const limit = 256 << 10
	f := start(t, "routes: [{name: r, filter: t/#, from: a, to: b}]")
	f.log.Memory().SetLimit(limit)
	source := f.Source("a")
	tx := f.log.Begin()
	defer tx.Commit()
	for n := range 10_000 {
		source.noteLatest(tx, new(message("t/"+strconv.Itoa(n), "on")), true)
	}
	if used := f.log.Memory().Used(); used > limit {
		t.Errorf("%d bytes are in use", used)
	}
}
