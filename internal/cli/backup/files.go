package backup

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"holdfast/internal/files/atomicfile"
)

// creations remembers what has been made, so that a failure leaves nothing behind.
type creations struct{ paths []string }

func (c *creations) undo() {
	for _, path := range slices.Backward(c.paths) {
		_ = os.Remove(path)
	}
}

// note also gives what root makes to the folder's owner, so that a command run
// with sudo does not lock the service out.
func (c *creations) note(path string) {
	c.paths = append(c.paths, path)
	if folder, err := os.Stat(filepath.Dir(path)); err == nil && os.Geteuid() == 0 {
		if owner, ok := folder.Sys().(*syscall.Stat_t); ok {
			_ = os.Lchown(path, int(owner.Uid), int(owner.Gid)) // some file systems have no owners
		}
	}
}

func (c *creations) folder(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := c.folder(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	c.note(path)
	return nil
}

// file writes and syncs a new file, and returns its size and checksum.
func (c *creations) file(ctx context.Context, path string, content io.Reader) (File, error) {
	if err := c.folder(filepath.Dir(path)); err != nil {
		return File{}, err
	}
	target, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return File{}, err
	}
	c.note(path)
	file, err := measure(ctx, io.TeeReader(content, target))
	return file, errors.Join(err, target.Sync(), target.Close())
}

// syncNames makes the names of all that was made durable.
func (c *creations) syncNames() error {
	synced := map[string]bool{}
	for _, path := range c.paths {
		if folder := filepath.Dir(path); !synced[folder] {
			synced[folder] = true
			if err := atomicfile.SyncDir(folder); err != nil {
				return err
			}
		}
	}
	return nil
}

func measure(ctx context.Context, content io.Reader) (file File, err error) {
	hash := sha256.New()
	for err == nil {
		var copied int64
		if copied, err = io.CopyN(hash, content, 8<<20); err == nil {
			err = ctx.Err()
		}
		file.Bytes += copied
	}
	if !errors.Is(err, io.EOF) {
		return File{}, err
	}
	file.SHA256 = hex.EncodeToString(hash.Sum(nil))
	return file, nil
}

// firstEntry names something in a folder, or is empty if the folder is empty or absent.
func firstEntry(dir string) (string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	for _, entry := range entries {
		if entry.Name() != "lost+found" {
			return entry.Name(), nil
		}
	}
	return "", err
}
