package cluster

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/archive"
	"holdfast/internal/cluster/raftlog"
	"holdfast/internal/config"
)

const archiveRetryPause = 250 * time.Millisecond

// archiveCompanions are the endings of SQLite's files. The database goes last.
var archiveCompanions = []string{"-wal", "-shm", ""}

// followerArchive lets each member write the archive for itself. It is nil if the archive is off.
type followerArchive struct {
	path string
	// waits is unset where nobody could end a wait for the database.
	waits bool

	mu       sync.Mutex
	follower *archive.Follower // under mu, but for Reconfigure
}

func newFollowerArchive(cfg *config.Config, logger hclog.Logger) *followerArchive {
	if !cfg.Archive.Enabled {
		return nil
	}
	options := archive.Options{Settings: archive.SettingsFrom(cfg.Archive), Path: cfg.Archive.Path, Logger: logger.Named("archive")}
	return &followerArchive{path: cfg.Archive.Path, waits: true, follower: archive.NewFollower(options)}
}

// follow holds the replica back while the database is locked or has no room. The member then
// falls behind, as one with a slow disk does.
func (a *followerArchive) follow(replica *durability.Replica) {
	if a == nil {
		return
	}
	replica.Watched = archive.FeedName
	replica.BeforeRemove = func(feed *durability.Queue, before uint64) error {
		for {
			a.mu.Lock()
			err := a.follower.CatchUp(replica.Log(), feed, before)
			a.mu.Unlock()
			switch {
			case archive.IsDamage(err):
				return archiveError{err}
			case err == nil, !a.waits, replica.Interrupted():
				return err
			}
			time.Sleep(archiveRetryPause)
		}
	}
}

func (a *followerArchive) release() {
	if a != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.follower.Release()
	}
}

// bytes is the disk that the archive takes.
func (a *followerArchive) bytes() (total int64) {
	if a == nil {
		return 0
	}
	for _, companion := range archiveCompanions {
		if info, err := os.Stat(a.path + companion); err == nil {
			total += info.Size()
		}
	}
	return total
}

// copyBytes is 0 if there is no archive to copy.
func (a *followerArchive) copyBytes(ctx context.Context) int64 {
	if a == nil {
		return 0
	}
	bytes, _ := archive.CopyBytes(ctx, a.path) // the copy itself reports a fault
	return bytes
}

func (a *followerArchive) remove() error {
	for _, companion := range archiveCompanions {
		if err := os.Remove(a.path + companion); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (a *followerArchive) reconfigure(cfg *config.Config) {
	if a != nil {
		a.follower.Reconfigure(archive.SettingsFrom(cfg.Archive))
	}
}

// archiveError is a member's archive that is damaged, or has fewer rows than it should.
type archiveError struct{ error }

func (e archiveError) Unwrap() error { return e.error }

func (a *followerArchive) check(log *durability.Log) error {
	if a == nil {
		return nil
	}
	if err := archive.Check(a.path, log); err != nil {
		return archiveError{err}
	}
	return nil
}

// mendArchive takes a copy with the rows. If a majority lack them, as when their files were moved
// away on purpose, the member goes on without.
func (n *Node) mendArchive(store *raftlog.Store, problem error) error {
	n.Logger.Error("this member's archive is not whole; it takes a copy from the others", "path", n.archive.path, "error", problem)
	n.lacksArchive.Store(true)
	for !n.superseded.Load() {
		sources := slices.DeleteFunc(n.sources(store.State()), func(r report) bool { return r.LacksArchive })
		if len(sources) > 0 {
			return n.fetchFromAny(store, sources)
		}
		lacking := 1 + len(slices.DeleteFunc(n.reports(), func(r report) bool { return !r.LacksArchive }))
		if lacking > nodeCount(store.State().Snapshot.Members.Servers)/2 {
			n.Logger.Warn("no member has the archive's earlier rows; going on without them")
			return n.archive.setAsideIfDamaged(problem)
		}
		n.waitFor(hclog.Warn, "this member needs a copy of the archive, and waits for another that has it")
		if !n.pause(n.probeInterval()) {
			break
		}
	}
	return errNoCopy
}

func (a *followerArchive) setAsideIfDamaged(problem error) error {
	if !archive.IsDamage(problem) {
		return nil
	}
	return a.setAside(".damaged")
}

func (a *followerArchive) setAside(suffix string) error {
	for _, companion := range archiveCompanions {
		if err := os.Rename(a.path+companion, a.path+suffix+companion); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
