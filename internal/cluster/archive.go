package cluster

import (
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/archive"
	"holdfast/internal/cluster/raftlog"
	"holdfast/internal/config"
)

const archiveRetryPause = 250 * time.Millisecond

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
				return damage(a.path, err.Error())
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

func (a *followerArchive) reconfigure(cfg *config.Config) {
	if a != nil {
		a.follower.Reconfigure(archive.SettingsFrom(cfg.Archive))
	}
}

// mendArchive fetches the rows again if their file is missing or damaged. If no other member
// has them to give, as when the archive has just been turned on, the member goes on without.
func (n *Node) mendArchive(store *raftlog.Store) {
	if n.archive == nil {
		return
	}
	defer n.archive.follower.Create()
	problem := archive.Check(n.archive.path)
	if problem == nil {
		return
	}
	for deadline := time.Now().Add(n.timeout); !n.knowsAllPeers() && time.Now().Before(deadline) && n.pause(n.timeout/20); {
	}
	for _, source := range n.sources(store.State()) {
		if source.HasArchive && n.fetch(store, source) == nil {
			return
		}
	}
	if kept := n.archive.path + ".damaged"; archive.IsDamage(problem) && os.Rename(n.archive.path, kept) == nil {
		_, _ = os.Rename(n.archive.path+"-wal", kept+"-wal"), os.Remove(n.archive.path+"-shm")
		n.Logger.Error("the archive is damaged and no member could supply it; starting an empty one", "kept_as", kept, "error", problem)
	}
}
