package cluster

import (
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/cluster/consensus"
	"holdfast/internal/cluster/raftlog"
	"holdfast/internal/config"
	"holdfast/internal/files/vfs"
)

// files are a member's places on the disk.
type files struct {
	config  *config.Config
	raftDir vfs.OS
	logDir  vfs.OS
	archive *followerArchive
	logger  hclog.Logger
}

func filesOf(cfg *config.Config, logger hclog.Logger) files {
	return files{cfg, raftDirOf(cfg), vfs.OS(cfg.Durability.DataDir), newFollowerArchive(cfg, logger), logger}
}

func (f files) logOptions() durability.Options {
	options := f.config.Durability.LogOptions()
	options.Logger, options.Salvage = f.logger.Named("wal"), false
	return options
}

// openReplica gives a *durability.DamageError for a log that is not the one that Raft's files expect.
func (f files) openReplica(store *raftlog.Store) (*durability.Replica, error) {
	replica, err := durability.OpenReplica(f.logDir, f.logOptions(), consensus.SpareSegments*store.SegmentBytes())
	if failure, ok := errors.AsType[*fs.PathError](err); ok && failure.Op == "read" && errors.Is(err, syscall.EIO) {
		return nil, damage(failure.Path, "the disk cannot read it")
	} else if err != nil {
		return nil, err
	}
	if state := store.State(); replica.Cluster() != state.ClusterID || !replica.Mark().Reaches(state.Snapshot.Mark) {
		_ = replica.Close()
		return nil, damage(string(f.logDir), "it lacks commits that it had synced")
	}
	f.archive.follow(replica)
	return replica, nil
}

func damage(file, reason string) error {
	return &durability.DamageError{Damage: []durability.Damage{{File: file, Reason: reason}}}
}

func raftDirOf(cfg *config.Config) vfs.OS { return vfs.OS(filepath.Join(cfg.DataDir, "cluster")) }

// HasJoined reports whether the data folder is that of a cluster's member.
func HasJoined(cfg *config.Config) bool { return raftlog.Exists(raftDirOf(cfg)) }
