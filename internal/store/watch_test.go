package store

import (
	"strconv"
	"sync"
	"testing"

	"holdfast/internal/testenv"
)

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestAWatcherHearsOfAnotherProcess(t *testing.T) {
	t.Parallel()
	place := boltSite(t)
	own, other := open(t, place.options), open(t, place.options)
	put(t, other, "a/1", "x")
	<-own.Changed("a/") // the first poll has nothing to compare with

	a, b := own.Changed("a/"), own.Changed("b/")
	put(t, other, "a/1", "y")
	testenv.Eventually(t, "the change to be seen", func() bool { return isClosed(a) })
	if isClosed(b) {
		t.Error("a change woke the waiters of another prefix")
	}
	place.wipe()
	testenv.Eventually(t, "the loss to be seen", func() bool { return isClosed(b) })
}

func TestSwapsThatShareACommitStillExcludeEachOther(t *testing.T) {
	t.Parallel()
	s := open(t, boltSite(t).options)
	first := put(t, s, "contested", "")
	var swaps sync.WaitGroup
	won, own := make([]int64, 50), make([]int64, 50)
	for i := range won {
		swaps.Go(func() {
			var err error
			if won[i], err = s.Swap(t.Context(), map[string]int64{"contested": first}, map[string][]byte{"contested": {byte(i)}}); err != nil {
				t.Error(err)
			}
		})
		swaps.Go(func() { own[i] = put(t, s, strconv.Itoa(i), "x") })
	}
	swaps.Wait()
	value, revision, err := s.Get(t.Context(), "contested")
	must(t, err)
	used := map[int64]bool{revision: true}
	for i := range won {
		if (won[i] != 0) != (i == int(value[0])) {
			t.Errorf("swap %d returned %d, and the value is that of swap %d", i, won[i], value[0])
		}
		if _, stored, _ := s.Get(t.Context(), strconv.Itoa(i)); stored != own[i] || used[stored] {
			t.Errorf("key %d has revision %d, its swap returned %d", i, stored, own[i])
		}
		used[own[i]] = true
	}
}
