package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"holdfast/internal/files/atomicfile"
	"holdfast/internal/files/filestamp"
)

const (
	lockTimeout  = 2 * time.Second
	lockInterval = 3 * time.Millisecond
	fileMode     = 0o660

	// minReserveBytes of disk are held beyond the file's end, so that the
	// ledger and the leases can be written when something else fills the disk.
	minReserveBytes = 1 << 20
)

// boltFile opens the file for each transaction, because bbolt's lock lasts
// from Open to Close and processes have to share it.
type boltFile struct {
	path        string
	lockTimeout time.Duration
	reads       *batcher[*boltRead]
	swaps       *batcher[*boltSwap]
}

func newBoltFile(path string, lockTimeout time.Duration) boltFile {
	return boltFile{path, lockTimeout, newBatcher[*boltRead](), newBatcher[*boltSwap]()}
}

func (b boltFile) close() {}

// boltRead gets all the entries, which it shares with the rest of its batch.
type boltRead struct{ entries map[string]entry }

func (b boltFile) read(ctx context.Context) (map[string]entry, error) {
	var own boltRead
	err := b.reads.do(ctx, &own, func(take func() []*boltRead) error {
		return b.with(ctx, false, func(db *bbolt.DB) error {
			reads := take()
			return db.View(func(tx *bbolt.Tx) error {
				entries, _, err := load(tx)
				for _, read := range reads {
					read.entries = entries
				}
				return err
			})
		})
	})
	return own.entries, err
}

func (b boltFile) get(ctx context.Context, key string) (entry, error) {
	entries, err := b.read(ctx)
	return entries[key].clone(), err
}

func (b boltFile) list(ctx context.Context, prefix string) (map[string]entry, error) {
	entries, err := b.read(ctx)
	found := map[string]entry{}
	for key, e := range entries {
		if strings.HasPrefix(key, prefix) {
			found[key] = e.clone()
		}
	}
	return found, err
}

func (e entry) clone() entry { return entry{bytes.Clone(e.value), e.revision} }

// version is the file's stamp and its two meta pages, of which every commit changes one.
func (b boltFile) version(context.Context) (string, error) {
	stamp, err := filestamp.Of(b.path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	file, err := os.Open(b.path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	var meta [2 * pageBytes]byte
	_, err = file.ReadAt(meta[:], 0)
	return fmt.Sprint(stamp, crc32.Checksum(meta[:], castagnoli)), err
}

type boltSwap struct {
	expect   map[string]int64
	write    map[string][]byte
	revision int64 // stays 0 if the comparison fails
}

var errMismatch = errors.New("a revision differs")

func (b boltFile) swap(ctx context.Context, expect map[string]int64, write map[string][]byte) (int64, error) {
	own := boltSwap{expect: expect, write: write}
	err := b.swaps.do(ctx, &own, func(take func() []*boltSwap) error {
		return b.with(ctx, true, func(db *bbolt.DB) error {
			swaps := take()
			return commitTwice(db, func(tx *bbolt.Tx) error { return applySwaps(tx, swaps) })
		})
	})
	if errors.Is(err, errMismatch) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return own.revision, nil
}

// applySwaps gives each swap a revision of its own, and lets it see those before it.
func applySwaps(tx *bbolt.Tx, swaps []*boltSwap) error {
	entries, last, err := load(tx)
	if err != nil {
		return err
	}
	revision, written := last, map[string]entry{}
	for _, swap := range swaps {
		if !revisionsMatch(entries, swap.expect) {
			continue
		}
		revision++
		swap.revision = revision
		for key, value := range swap.write {
			if entries[key], written[key] = (entry{value, revision}), (entry{value, revision}); value == nil {
				delete(entries, key)
			}
		}
	}
	if revision == last {
		return errMismatch
	}
	return save(tx, written, revision)
}

// commitTwice puts a change under both meta pages. bbolt silently falls back
// to the older one when the newer is damaged, which would undo the change.
func commitTwice(db *bbolt.DB, change func(*bbolt.Tx) error) error {
	if err := db.Update(change); err != nil {
		return err
	}
	return db.Update(func(*bbolt.Tx) error { return nil })
}

// with locks and checks the file before bbolt sees it. Left to itself, bbolt
// re-initialises an empty file, and panics or loops on a damaged one.
func (b boltFile) with(ctx context.Context, writable bool, use func(*bbolt.DB) error) (err error) {
	mode, lockKind := os.O_RDONLY, unix.LOCK_SH
	if writable {
		mode, lockKind = os.O_RDWR, unix.LOCK_EX
	}
	file, err := os.OpenFile(b.path, mode, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return errAbsent
	}
	if err != nil {
		return err
	}
	defer unlockAndClose(file)
	if info, err := file.Stat(); err == nil && !info.Mode().IsRegular() {
		return errors.New("not a file: the path must name the ledger's own file, such as data/ledger.db")
	}
	if err := b.lock(ctx, file, lockKind); err != nil {
		return err
	}
	usedBytes, err := checkPages(file)
	if err != nil {
		return damaged(err)
	}
	if writable {
		reserve(file, 4*usedBytes+minReserveBytes) // a commit copies what it changes
	}

	// The file can still be cut short under the mapping, or the disk can fail.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(fmt.Errorf("%v", cause))
		}
	}()
	db, err := bbolt.Open(b.path, fileMode, &bbolt.Options{
		ReadOnly: !writable, Timeout: b.lockTimeout, NoStatistics: true,
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return file, nil },
	})
	if err != nil {
		return err
	}
	err = use(db) // after a panic db is left unclosed, as it may hold its own mutexes
	return errors.Join(err, db.Close())
}

func (b boltFile) lock(ctx context.Context, file *os.File, kind int) error {
	for deadline := time.Now().Add(b.lockTimeout); ctx.Err() == nil; time.Sleep(lockInterval) {
		// Timed before the try: a process that was itself frozen must not blame another.
		late := time.Now().After(deadline)
		err := unix.Flock(int(file.Fd()), kind|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) && !errors.Is(err, unix.EINTR) {
			return err
		}
		if late {
			return fmt.Errorf("%w by another process for over %s: one that is frozen while it holds the file lock blocks all others, so resume or kill it", ErrLocked, b.lockTimeout)
		}
	}
	return ctx.Err()
}

// unlockAndClose unlocks explicitly, because a mapping that a panic left
// behind would keep the lock. On a file that bbolt has closed it does nothing.
func unlockAndClose(file *os.File) {
	if conn, err := file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = unix.Flock(int(fd), unix.LOCK_UN) })
	}
	_ = file.Close()
}

func (b boltFile) create(ctx context.Context) error {
	if err := b.createWith(ctx, nil); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// createWith builds the file under another name, so that an empty or partial
// file under the real name is always damage. Creators take turns by a lock on
// the folder.
func (b boltFile) createWith(ctx context.Context, values map[string][]byte) error {
	dir := filepath.Dir(b.path)
	if !exists(dir) {
		if err := errors.Join(os.MkdirAll(dir, 0o700), atomicfile.SyncDir(filepath.Dir(dir))); err != nil {
			return err
		}
		adopt(dir)
	}
	turn, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer unlockAndClose(turn)
	if err := b.lock(ctx, turn, unix.LOCK_EX); err != nil {
		return err
	}
	if exists(b.path) {
		return fs.ErrExist
	}
	draft := b.path + ".new"
	_ = os.Remove(draft) // from a creation that was cut short
	if err := build(draft, values); err != nil {
		_ = os.Remove(draft)
		return err
	}
	adopt(draft)
	if err := os.Rename(draft, b.path); err != nil {
		return err
	}
	return turn.Sync()
}

func build(path string, values map[string][]byte) error {
	db, err := bbolt.Open(path, fileMode, &bbolt.Options{PageSize: pageBytes, Timeout: lockTimeout})
	if err != nil {
		return err
	}
	entries := make(map[string]entry, len(values))
	for key, value := range values {
		entries[key] = entry{value, 1}
	}
	return errors.Join(commitTwice(db, func(tx *bbolt.Tx) error { return save(tx, entries, 1) }), db.Close())
}

// setAside renames a damaged file, and returns its new name.
func (b boltFile) setAside() (string, error) {
	for n := 1; ; n++ {
		if name := fmt.Sprintf("%s.damaged-%d", b.path, n); !exists(name) {
			return name, os.Rename(b.path, name)
		}
	}
}
