package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"holdfast/internal/files/atomicfile"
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
}

func (b boltFile) close() {}

func (b boltFile) get(ctx context.Context, key string) (entry, error) {
	entries, err := b.list(ctx, key)
	return entries[key], err
}

func (b boltFile) list(ctx context.Context, prefix string) (entries map[string]entry, err error) {
	err = b.with(ctx, false, func(db *bbolt.DB) error {
		return db.View(func(tx *bbolt.Tx) (err error) {
			entries, _, err = load(tx, prefix)
			return err
		})
	})
	return entries, err
}

var errMismatch = errors.New("a revision differs")

func (b boltFile) swap(ctx context.Context, expect map[string]int64, write map[string][]byte) (revision int64, err error) {
	err = b.with(ctx, true, func(db *bbolt.DB) error {
		return commitTwice(db, func(tx *bbolt.Tx) error {
			entries, last, err := load(tx, "")
			if err != nil {
				return err
			}
			if !revisionsMatch(entries, expect) {
				return errMismatch
			}
			revision = last + 1
			return save(tx, write, revision)
		})
	})
	if errors.Is(err, errMismatch) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return revision, nil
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
	return errors.Join(commitTwice(db, func(tx *bbolt.Tx) error { return save(tx, values, 1) }), db.Close())
}

// setAside renames a damaged file, and returns its new name.
func (b boltFile) setAside() (string, error) {
	for n := 1; ; n++ {
		if name := fmt.Sprintf("%s.damaged-%d", b.path, n); !exists(name) {
			return name, os.Rename(b.path, name)
		}
	}
}
