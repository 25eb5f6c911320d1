// Package store is the compare-and-swap store under the ledger and the leases,
// on a bbolt file or an etcd cluster.
//
// An empty ledger permits what a lost one must not, so a store that is
// unreachable, locked, damaged or gone is always an error and never empty.
package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"holdfast/internal/config"
)

// The ways in which a store cannot be used. Errors wrap them.
var (
	ErrLocked      = errors.New("locked")
	ErrUnreachable = errors.New("unreachable")
	ErrDamaged     = errors.New("damaged")
	ErrGone        = errors.New("gone")
	ErrNewer       = errors.New("from a newer Holdfast")
)

// ErrDeleted is ErrGone for a file. Every process that shares the file finds it
// gone, whereas an etcd store may only be out of this one's sight.
var ErrDeleted = fmt.Errorf("%w", ErrGone)

// ErrNeverWritten is Snapshot's answer for a store that has not been created yet.
var ErrNeverWritten = errors.New("the ledger store has never been written")

const (
	formatVersion = 1
	lossAdvice    = "restore it from a backup, or start a new one with `holdfast ledger init` (runbooks/ledger-store.md)"
)

// errAbsent is a backend's report that there is no store. Only the markers
// tell whether there should be one.
var errAbsent = errors.New("absent")

type backend interface {
	get(ctx context.Context, key string) (entry, error)
	list(ctx context.Context, prefix string) (map[string]entry, error)
	swap(ctx context.Context, expect map[string]int64, write map[string][]byte) (int64, error)
	// create makes an empty store unless there is one.
	create(ctx context.Context) error
	close()
}

// Options say where a store is.
type Options struct {
	config.Store
	// DataDir keeps a marker that the store once existed. Empty means no markers.
	DataDir string
}

// OptionsFrom returns the options for a config's store.
func OptionsFrom(cfg *config.Config) Options {
	return Options{Store: cfg.Stores.ManagedSubscriptions, DataDir: cfg.DataDir}
}

// File returns the options for a bbolt file that is not in service, such as a
// backup. Reading it leaves nothing beside it.
func File(path string) Options {
	return Options{Store: config.Store{Type: config.StoreBolt, Path: path}}
}

// Store implements ledger.Store and lease.Store. Any number of goroutines and
// processes can use one at a time.
type Store struct {
	backend  backend
	name     string
	markers  markers
	failures atomic.Uint64
	failing  atomic.Bool
	watcher  watcher
}

// Open does no I/O, so that a store that is down cannot keep a process from
// starting. The first write creates the store.
func Open(options Options) *Store {
	s := &Store{}
	if options.Type == config.StoreEtcd {
		cluster := newEtcd(options.Store)
		s.backend, s.name = cluster, cluster.String()
		s.markers.inDataDir(options.DataDir, "etcd "+cluster.prefix)
		return s
	}
	s.backend, s.name = newBoltFile(options.Path, lockTimeout), options.Path
	if options.DataDir != "" {
		s.markers.add(options.Path+".marker", "bbolt")
	}
	if filepath.Dir(options.Path) != filepath.Clean(options.DataDir) {
		s.markers.inDataDir(options.DataDir, "bbolt "+options.Path) // for when the whole folder goes
	}
	return s
}

// Close drops any connections. Calls in progress fail.
func (s *Store) Close() {
	s.watcher.close()
	s.backend.close()
}

// String says where the store is.
func (s *Store) String() string { return s.name }

// Get returns a key's value and revision. An absent key has revision 0.
func (s *Store) Get(ctx context.Context, key string) (value []byte, revision int64, err error) {
	var found entry
	err = s.use(ctx, func() (err error) {
		found, err = s.backend.get(ctx, key)
		return err
	})
	if errors.Is(err, ErrNeverWritten) {
		err = nil
	}
	return found.value, found.revision, err
}

// Keys lists the keys with a prefix, sorted.
func (s *Store) Keys(ctx context.Context, prefix string) ([]string, error) {
	entries, err := s.list(ctx, prefix)
	if errors.Is(err, ErrNeverWritten) {
		err = nil
	}
	return keysWithPrefix(entries, prefix), err
}

func (s *Store) list(ctx context.Context, prefix string) (entries map[string]entry, err error) {
	err = s.use(ctx, func() (err error) {
		entries, err = s.backend.list(ctx, prefix)
		return err
	})
	return entries, err
}

// Swap makes every write if every key in expect has that revision, and
// otherwise none. A nil value deletes. It returns the revision of the keys
// written, or 0 if the comparison failed. After an error the writes may or may
// not have been made.
func (s *Store) Swap(ctx context.Context, expect map[string]int64, write map[string][]byte) (revision int64, err error) {
	swap := func() (err error) {
		revision, err = s.backend.swap(ctx, expect, write)
		return err
	}
	if err = s.use(ctx, swap); errors.Is(err, ErrNeverWritten) {
		err = s.use(ctx, func() error {
			if err := s.backend.create(ctx); err != nil {
				return err
			}
			return swap()
		})
	}
	return revision, err
}

// use runs one backend call, and decides what an absent store means.
func (s *Store) use(ctx context.Context, call func() error) error {
	// Before the call: another process may create the store and its marker during it.
	existed := s.markers.present()
	err := call()
	switch {
	case err == nil:
		s.failing.Store(false)
		s.markers.write()
		return nil
	case errors.Is(err, errAbsent) && !existed:
		s.failing.Store(false)
		return ErrNeverWritten
	case errors.Is(err, errAbsent):
		gone := ErrGone
		if _, isFile := s.backend.(boltFile); isFile {
			gone = ErrDeleted
		}
		err = fmt.Errorf("%w, though it existed before: %s", gone, lossAdvice)
	}
	if !errors.Is(ctx.Err(), context.Canceled) {
		s.failing.Store(true)
		s.failures.Add(1)
	}
	return fmt.Errorf("ledger store %s: %w", s.name, err)
}

func damaged(cause error) error { return fmt.Errorf("%w (%w): %s", ErrDamaged, cause, lossAdvice) }

func newer(version int) error {
	return fmt.Errorf("%w (format %d, and this one reads %d): run that version", ErrNewer, version, formatVersion)
}

// Dump returns every value as of one moment, or ErrNeverWritten.
func (s *Store) Dump(ctx context.Context) (map[string][]byte, error) {
	entries, err := s.list(ctx, "")
	if err != nil {
		return nil, err
	}
	values := make(map[string][]byte, len(entries))
	for key, e := range entries {
		values[key] = e.value
	}
	return values, nil
}

// Snapshot writes the content as of one moment to a new bbolt file, whatever
// the store's own type. The file appears whole or not at all.
func (s *Store) Snapshot(ctx context.Context, path string) error {
	values, err := s.Dump(ctx)
	if err != nil {
		return err
	}
	if err := newBoltFile(path, lockTimeout).createWith(ctx, values); err != nil {
		return fmt.Errorf("write a ledger snapshot to %s: %w", path, err)
	}
	return nil
}

// Init starts an empty store in place of one that is gone or damaged. A
// damaged file is kept, under the name returned.
func (s *Store) Init(ctx context.Context) (keptAs string, err error) {
	_, err = s.list(ctx, "")
	file, isFile := s.backend.(boltFile)
	switch {
	case err == nil:
		return "", fmt.Errorf("the ledger store %s is sound, so it was left alone", s.name)
	case errors.Is(err, ErrDamaged) && isFile:
		if keptAs, err = file.setAside(); err != nil {
			return "", err
		}
	case errors.Is(err, ErrDamaged):
		return "", fmt.Errorf("the ledger store %s is damaged, and keys in etcd are never replaced: set another prefix in the config", s.name)
	case !errors.Is(err, ErrGone) && !errors.Is(err, ErrNeverWritten):
		return "", err
	}
	return keptAs, s.use(ctx, func() error { return s.backend.create(ctx) })
}
