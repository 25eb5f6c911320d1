package backup

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"time"

	"holdfast/durability"
	"holdfast/internal/files/vfs"
	"holdfast/internal/store"
)

// followerLag is more than a follower that is in sync needs to write what the leader has just acknowledged.
const followerLag = 250 * time.Millisecond

// detachLog makes the copy of a member's log a single node's, with the ledger in a file of its own.
// The backup then restores like any other.
func (t *taker) detachLog(ctx context.Context) error {
	folder := vfs.OS(filepath.Join(t.dir, logFolder))
	t.manifest.Files = nil // they are about to change
	log, err := durability.OpenDetached(folder, durability.Options{Codec: durability.Codec(t.cfg.Durability.Codec)})
	if errors.As(err, new(*durability.DamageError)) {
		err = errors.New("this member's log is damaged; take the backup on another member")
	} else if err == nil {
		err = t.addSnapshot(ctx, ledgerName, store.ErrNeverWritten, func(path string) error { return store.InLog(log).Snapshot(ctx, path) })
		tx := log.Begin()
		store.DeleteFromLog(tx)
		tx.SetCluster("")
		tx.Commit()
		err = errors.Join(err, log.Close())
	}
	files, listErr := folder.List()
	for _, file := range files {
		if !durability.OwnsFile(file.Name) {
			err = errors.Join(err, os.Remove(folder.Path(file.Name)))
		} else {
			err = errors.Join(err, t.addSnapshot(ctx, path.Join(logFolder, file.Name), os.ErrNotExist, func(string) error { return nil }))
		}
	}
	return errors.Join(err, listErr)
}
