package store

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"

	"holdfast/internal/config"
	"holdfast/internal/testenv"
	"holdfast/ledger"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// site is one place for a store, as the contract sees it.
type site struct {
	options Options
	// wipe removes the store behind Holdfast's back.
	wipe func()
}

func open(t testing.TB, options Options) *Store {
	s := Open(options)
	t.Cleanup(s.Close)
	return s
}

func boltSite(t *testing.T) site {
	options := File(filepath.Join(t.TempDir(), "shared", "ledger.db"))
	options.DataDir = t.TempDir()
	return site{options, func() { must(t, os.RemoveAll(filepath.Dir(options.Path))) }}
}

func etcdOptions(t *testing.T, endpoints ...string) Options {
	return Options{Store: config.Store{Type: config.StoreEtcd, Endpoints: endpoints, Prefix: "/" + t.Name()}, DataDir: t.TempDir()}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func put(t testing.TB, s ledger.Store, key, value string) int64 {
	t.Helper()
	revision, err := s.Swap(t.Context(), nil, map[string][]byte{key: []byte(value)})
	if err != nil || revision == 0 {
		t.Fatalf("put %q: revision %d, %v", key, revision, err)
	}
	return revision
}

func wantValue(t testing.TB, s ledger.Store, key, want string) int64 {
	t.Helper()
	value, revision, err := s.Get(t.Context(), key)
	if err != nil || string(value) != want || (revision == 0) != (want == "") {
		t.Fatalf("get %q = %.40q at revision %d, %v; want %.40q", key, value, revision, err, want)
	}
	return revision
}

// mapContract holds for anything that the ledger and the leases run on. Each
// call of connect stands for another process.
var mapContract = map[string]func(t *testing.T, connect func() ledger.Store){
	"a new store is empty": func(t *testing.T, connect func() ledger.Store) {
		wantValue(t, connect(), "a", "")
		if keys, err := connect().Keys(t.Context(), ""); err != nil || len(keys) != 0 {
			t.Fatalf("keys %q, %v", keys, err)
		}
	},
	"a write is seen by others, at the revision returned": func(t *testing.T, connect func() ledger.Store) {
		value := strings.Repeat("\x00 é\xff", 50_000)
		if written, read := put(t, connect(), "a", value), wantValue(t, connect(), "a", value); written != read {
			t.Fatalf("written at %d, read at %d", written, read)
		}
	},
	"one stale revision stops every write": func(t *testing.T, connect func() ledger.Store) {
		s := connect()
		stale, a := put(t, s, "fence", "1"), put(t, s, "a", "old")
		put(t, s, "fence", "1")
		for _, expect := range []map[string]int64{{"a": a, "fence": stale}, {"a": 0}, {"a": a, "absent": a}} {
			if revision, err := s.Swap(t.Context(), expect, map[string][]byte{"a": []byte("new"), "b": []byte("new"), "fence": nil}); revision != 0 || err != nil {
				t.Fatalf("expecting %v: revision %d, %v", expect, revision, err)
			}
		}
		wantValue(t, s, "a", "old")
		wantValue(t, s, "b", "")
		wantValue(t, s, "fence", "1")
	},
	"a revision is not reused after a delete": func(t *testing.T, connect func() ledger.Store) {
		s := connect()
		first := put(t, s, "a", "1")
		if revision, err := s.Swap(t.Context(), map[string]int64{"a": first}, map[string][]byte{"a": nil}); revision == 0 || err != nil {
			t.Fatalf("delete: revision %d, %v", revision, err)
		}
		wantValue(t, s, "a", "")
		if again := put(t, s, "a", "1"); again <= first {
			t.Fatalf("revision %d after %d", again, first)
		}
	},
	"keys are listed by prefix, in order": func(t *testing.T, connect func() ledger.Store) {
		s := connect()
		for _, key := range []string{"x/b", "y/a", "x/a", "x"} {
			put(t, s, key, key)
		}
		if keys, err := s.Keys(t.Context(), "x/"); err != nil || !slices.Equal(keys, []string{"x/a", "x/b"}) {
			t.Fatalf("keys %q, %v", keys, err)
		}
		wantValue(t, s, "x", "x")
	},
	"racing creators and writers lose no update": func(t *testing.T, connect func() ledger.Store) {
		const writers, each = 4, 5
		var running sync.WaitGroup
		for range writers {
			s := connect()
			running.Go(func() {
				for done := 0; done < each; {
					if swapped, err := increment(t.Context(), s); err != nil && !errors.Is(err, ErrLocked) {
						t.Error(err)
						return
					} else if swapped {
						done++
					}
				}
			})
		}
		running.Wait()
		wantValue(t, connect(), "count", strconv.Itoa(writers*each))
	},
	"a cancelled call fails": func(t *testing.T, connect func() ledger.Store) {
		s := connect()
		put(t, s, "a", "1")
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, _, err := s.Get(ctx, "a")
		wantError(t, err, context.Canceled)
	},
}

func increment(ctx context.Context, s ledger.Store) (bool, error) {
	value, revision, err := s.Get(ctx, "count")
	if err != nil {
		return false, err
	}
	count, _ := strconv.Atoi(string(value))
	revision, err = s.Swap(ctx, map[string]int64{"count": revision}, map[string][]byte{"count": []byte(strconv.Itoa(count + 1))})
	return revision != 0, err
}

// durableContract holds for the stores that outlive a process.
var durableContract = map[string]func(t *testing.T, at site){
	"reading creates nothing": func(t *testing.T, at site) {
		wantValue(t, open(t, at.options), "a", "")
		wantError(t, open(t, at.options).Snapshot(t.Context(), filepath.Join(t.TempDir(), "copy.db")), ErrNeverWritten)
	},
	"a wiped store is gone, not empty, until Init": func(t *testing.T, at site) {
		running := open(t, at.options)
		put(t, running, "a", "1")
		at.wipe()
		for _, s := range []*Store{running, open(t, at.options)} {
			_, _, err := s.Get(t.Context(), "a")
			wantError(t, err, ErrGone)
			_, err = s.Keys(t.Context(), "")
			wantError(t, err, ErrGone)
			_, err = s.Swap(t.Context(), nil, map[string][]byte{"a": []byte("2")})
			wantError(t, err, ErrGone)
		}
		_, err := open(t, at.options).Init(t.Context())
		must(t, err)
		wantValue(t, running, "a", "")
	},
	"Init leaves a sound store alone": func(t *testing.T, at site) {
		s := open(t, at.options)
		put(t, s, "a", "1")
		if _, err := s.Init(t.Context()); err == nil {
			t.Fatal("Init succeeded")
		}
		wantValue(t, s, "a", "1")
	},
	"a snapshot is a bbolt store with the same values": func(t *testing.T, at site) {
		s, path := open(t, at.options), filepath.Join(t.TempDir(), "copy.db")
		put(t, s, "a", "1")
		put(t, s, "b", "2")
		must(t, s.Snapshot(t.Context(), path))
		put(t, s, "a", "later")
		wantError(t, s.Snapshot(t.Context(), path), os.ErrExist)
		values, err := open(t, File(path)).Dump(t.Context())
		if err != nil || !maps.EqualFunc(values, map[string]string{"a": "1", "b": "2"}, func(a []byte, b string) bool { return string(a) == b }) {
			t.Fatalf("snapshot holds %q, %v", values, err)
		}
	},
}

func runContract(t *testing.T, newSite func(*testing.T) site) {
	for name, check := range mapContract {
		t.Run(name, func(t *testing.T) {
			at := newSite(t)
			check(t, func() ledger.Store { return open(t, at.options) })
		})
	}
	for name, check := range durableContract {
		t.Run(name, func(t *testing.T) { check(t, newSite(t)) })
	}
}

func TestContractOnBolt(t *testing.T) {
	t.Parallel()
	runContract(t, boltSite)
}

func TestContractOnEtcd(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartEtcd(t, 1, nil)
	runContract(t, func(t *testing.T) site {
		options := etcdOptions(t, cluster.Endpoints()...)
		return site{options, func() {
			_, err := cluster.Client().Delete(t.Context(), options.Prefix, clientv3.WithPrefix())
			must(t, err)
		}}
	})
}

func TestContractOnMemory(t *testing.T) {
	for name, check := range mapContract {
		t.Run(name, func(t *testing.T) {
			s := &Memory{}
			check(t, func() ledger.Store { return s })
		})
	}
}
