package raftlog

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	"holdfast/durability"
	"holdfast/internal/files/faultfs"
	"holdfast/internal/files/vfs"
)

const goldenFolder = "testdata/v1"

var writeGolden = flag.Bool("write-golden", false, "write "+goldenFolder+", which must not exist")

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func found(t testing.TB, dir vfs.Dir) *Store {
	members := raft.Configuration{Servers: []raft.Server{{ID: "a/1", Address: "a/1@host-a:7883"}}}
	must(t, WriteState(dir, FirstState(Identity{Name: "plant-1", ClusterID: "id", NodeID: "a", Incarnation: "1"}, members)))
	s, err := Open(dir)
	must(t, err)
	return s
}

func entryAt(index, term uint64, size int) *raft.Log {
	return &raft.Log{Index: index, Term: term, Data: bytes.Repeat(fmt.Appendf(nil, "%d.%d ", index, term), size)}
}

func expectEntry(t *testing.T, s *Store, want *raft.Log) {
	t.Helper()
	var got raft.Log
	if err := s.GetLog(want.Index, &got); err != nil || got.Term != want.Term || !bytes.Equal(got.Data, want.Data) {
		t.Fatalf("entry %d: term %d, want %d: %v", want.Index, got.Term, want.Term, err)
	}
}

// A small disk has segments of 64 KiB, so crashes fall into their rotation too.
func TestWhatWasStoredSurvivesCrashesAndPowerCuts(t *testing.T) {
	for seed := range uint64(25) {
		random := rand.New(rand.NewPCG(seed, 0))
		dir := faultfs.New(rand.New(rand.NewPCG(seed, 1)), 4<<20)
		s, stored, term := found(t, dir), map[uint64]*raft.Log{}, uint64(1)
		for range 6 {
			dir.FailAfter(random.IntN(60), faultfs.ErrDead)
			for err := error(nil); err == nil; {
				snapshot := s.State().Snapshot.Index
				first, _ := s.FirstIndex()
				last, _ := s.LastIndex()
				switch choice := random.IntN(12); {
				case choice == 0 && last > snapshot:
					from := snapshot + 1 + random.Uint64N(last-snapshot)
					for index := from; index <= last; index++ {
						delete(stored, index)
					}
					term++
					err = errors.Join(s.SetUint64([]byte("CurrentTerm"), term), s.DeleteRange(from, last))
				case choice == 1 && stored[last-1] != nil:
					if err = s.SetSnapshot(Snapshot{Index: last - 1, Term: stored[last-1].Term}); err == nil {
						err = s.DeleteRange(first, last-1)
					}
				default:
					next := max(last, snapshot) + 1
					batch := []*raft.Log{entryAt(next, term, random.IntN(3000)), entryAt(next+1, term, random.IntN(30))}
					if err = s.StoreLogs(batch); err == nil {
						stored[next], stored[next+1] = batch[0], batch[1]
					}
				}
			}
			s.Close()
			dir.Restart(random.IntN(3) > 0)
			var err error
			if s, err = Open(dir); err != nil {
				t.Fatalf("seed %d, after %s: %v", seed, dir.Struck(), err)
			}
			for index, want := range stored {
				if index > s.State().Snapshot.Index {
					expectEntry(t, s, want)
				} else {
					delete(stored, index)
				}
			}
		}
		s.Close()
	}
}

// Raft may be told of a loss, or be given all that it stored. It must never be given less.
func TestDamageIsNeverSilent(t *testing.T) {
	noticed := 0
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		dir := faultfs.New(rand.New(rand.NewPCG(seed, 1)), 4<<20)
		s := found(t, dir)
		must(t, s.SetUint64([]byte("CurrentTerm"), 7))
		for index := uint64(3); index < 30; index++ {
			must(t, s.StoreLog(entryAt(index, 7, int(seed%2*1000+1))))
		}
		s.Close()
		files, _ := dir.List()
		name := files[random.IntN(len(files))].Name
		switch kind := random.IntN(4); kind {
		case 0:
			must(t, dir.Remove(name))
		default:
			dir.Edit(name, func(content []byte) []byte {
				at := random.IntN(len(content) + 1)
				if kind == 1 || at == len(content) {
					return content[:at]
				}
				content[at] ^= 1 << random.IntN(8)
				return content
			})
		}
		s, err := Open(dir)
		if errors.Is(err, ErrDamaged) || errors.Is(err, fs.ErrNotExist) {
			noticed++
			continue
		}
		must(t, err)
		for index := uint64(3); index < 30; index++ {
			expectEntry(t, s, entryAt(index, 7, int(seed%2*1000+1)))
		}
		if term, _ := s.GetUint64([]byte("CurrentTerm")); term != 7 {
			t.Fatalf("seed %d: the term is %d", seed, term)
		}
		s.Close()
	}
	if noticed < 50 {
		t.Fatalf("only %d faults did any harm", noticed)
	}
}

func TestGoldenFolder(t *testing.T) {
	snapshot := Snapshot{Index: 3, Term: 2, Mark: durability.Mark{Epoch: 3, Number: 1}}
	if *writeGolden {
		must(t, os.MkdirAll("testdata", 0o755))
		must(t, os.Mkdir(goldenFolder, 0o755))
		s := found(t, vfs.OS(goldenFolder))
		snapshot.Members = s.State().Snapshot.Members
		must(t, errors.Join(s.SetUint64([]byte("CurrentTerm"), 2), s.StoreLogs([]*raft.Log{entryAt(3, 2, 1), entryAt(4, 2, 2)}), s.SetSnapshot(snapshot)))
		s.Close()
	}
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(goldenFolder)))
	s, err := Open(vfs.OS(dir))
	must(t, err)
	defer s.Close()
	expectEntry(t, s, entryAt(4, 2, 2))
	term, _ := s.GetUint64([]byte("CurrentTerm"))
	if state := s.State(); term != 2 || state.Snapshot.Mark != snapshot.Mark || state.Snapshot.Members.Servers[0].ID != "a/1" || state.Name != "plant-1" {
		t.Fatalf("term %d, %+v", term, state)
	}
}

func TestANewerFolderIsLeftUntouched(t *testing.T) {
	dir := faultfs.New(rand.New(rand.NewPCG(0, 0)), 4<<20)
	found(t, dir).Close()
	dir.Edit(stateName, func([]byte) []byte { return withChecksum([]byte(`{"version":2,"entries":7}`)) })
	before := dir.Operations()
	if _, err := Open(dir); !errors.Is(err, ErrNewer) || !strings.Contains(err.Error(), "upgrade") || dir.Operations() != before {
		t.Fatalf("%v, after %d changes", err, dir.Operations()-before)
	}
}

func FuzzState(f *testing.F) {
	golden, err := os.ReadFile(goldenFolder + "/" + stateName)
	must(f, err)
	f.Add(golden)
	f.Fuzz(func(t *testing.T, content []byte) {
		if _, err := parseState(content); err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewer) {
			t.Fatal(err)
		}
	})
}
