package archive

import (
	"context"
	"errors"
	"fmt"
	"os"
)

// Snapshot copies the archive at path, as of one commit, into a new synced
// file. The archive may be in use. If there is none, the error wraps
// fs.ErrNotExist.
//
// In a backup, copy the log first: every entry that the log's copy has released
// then has its row, and those it still holds are skipped if they have one.
func Snapshot(ctx context.Context, path, destination string) error {
	db, err := Reader{Path: path}.open(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	file, err := os.OpenFile(destination, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, `VACUUM INTO ?`, destination)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(destination)
		return fmt.Errorf("copy the archive %s: %w", path, err)
	}
	return nil
}
