package index

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

func entriesOf(l *List, from, before uint64) []Entry {
	all := []Entry{}
	l.Walk(from, before, new(Scratch), func(e *Entry) bool {
		all = append(all, *e)
		return true
	})
	return all
}

func TestAListBehavesLikeASlice(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		list, want := new(List), []Entry{}
		var next Entry
		for range 60 {
			for range random.IntN(300) {
				next.Index += 1 + uint64(random.IntN(500)/499)
				next.Seq += 1 + uint64(random.IntN(2)*random.IntN(1000))
				next.Size, next.Tag = uint32(random.IntN(2)), []string{"", "a", "b"}[random.IntN(3)]
				list.Push(&next, Earliest{})
				want = append(want, next)
			}
			from := random.IntN(len(want)+1) * random.IntN(2)
			before := min(len(want), from+random.IntN(200))
			for _, e := range want[from:before] {
				size, _, found := list.Remove(e.Index)
				if _, _, twice := list.Remove(e.Index); size != e.Size || !found || twice {
					t.Fatalf("seed %d: removing %d", seed, e.Index)
				}
			}
			want = slices.Delete(want, from, before)
			if random.IntN(5) == 0 {
				blocks := list.Snapshot(nil)
				list = new(List)
				for i := range blocks {
					list.Restore(&blocks[i], new(Scratch))
				}
			}
		}
		if !reflect.DeepEqual(entriesOf(list, 0, math.MaxUint64), want) {
			t.Fatalf("seed %d: the entries differ", seed)
		}
		from, before := want[len(want)/3].Index, want[len(want)/2].Index
		if count := len(want)/2 - len(want)/3; list.Count(from, before, new(Scratch)) != count || len(entriesOf(list, from, before)) != count {
			t.Fatalf("seed %d: a range differs", seed)
		}
	}
}

func TestALongListCostsAFewBytesPerEntry(t *testing.T) {
	const count = 100_000
	random, list := rand.New(rand.NewPCG(1, 0)), new(List)
	for i := range uint64(count) {
		list.Push(&Entry{Index: i + 1, Seq: 50*i + 1 + random.Uint64N(50), Size: random.Uint32N(2000)}, Earliest{})
	}
	bytes := 0
	for _, b := range list.blocks {
		bytes += int(reflect.TypeFor[block]().Size()) + cap(b.packed) + cap(b.slots)*int(reflect.TypeFor[slot]().Size())
	}
	if bytes > 7*count {
		t.Fatalf("%d bytes for %d entries", bytes, count)
	}
}

func TestARecycledBlockBringsNoTagsAlong(t *testing.T) {
	for range 100 {
		var earlier, list List
		earlier.Push(&Entry{Index: 1, Seq: 1, Tag: "earlier"}, Earliest{})
		earlier.Remove(1)
		list.Push(&Entry{Index: 1, Seq: 2, Tag: "own"}, Earliest{})
		if tags := list.Snapshot(nil)[0].Tags; !slices.Equal(tags, []string{"own"}) {
			t.Fatalf("tags %q", tags)
		}
	}
}

func FuzzRestore(f *testing.F) {
	f.Add(uint64(1), []byte{3, 1, 1, 10, 2, 0, 0, 0})
	f.Fuzz(func(t *testing.T, first uint64, runs []byte) {
		var list List
		if _, ok := list.Restore(&Packed{First: first, Tags: []string{"a"}, Runs: runs}, new(Scratch)); !ok {
			return
		}
		for _, e := range entriesOf(&list, 0, math.MaxUint64) {
			if _, _, found := list.Remove(e.Index); !found || e.Seq == 0 {
				t.Fatalf("entry %+v", e)
			}
		}
		if len(list.blocks) > 0 {
			t.Fatal("a block is left")
		}
	})
}
