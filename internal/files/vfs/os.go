package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"holdfast/internal/files/atomicfile"
)

// OS is a real folder, given by its path.
type OS string

type osFile struct{ *os.File }

// Path implements Dir.
func (d OS) Path(name string) string { return filepath.Join(string(d), name) }

// Lock implements Dir. The kernel drops the lock when the process dies.
func (d OS) Lock() (io.Closer, error) {
	if err := makeDurableDir(filepath.Clean(string(d))); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(d.Path("lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	d.adopt("lock")
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, err
	}
	return file, nil
}

func makeDurableDir(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(path)
	if err := makeDurableDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return atomicfile.SyncDir(parent)
}

// List implements Dir.
func (d OS) List() ([]Info, error) {
	entries, err := os.ReadDir(string(d))
	if err != nil {
		return nil, err
	}
	var files []Info
	for _, entry := range entries {
		info, err := os.Stat(d.Path(entry.Name()))
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, err
		case info.Mode().IsRegular():
			files = append(files, Info{entry.Name(), info.Size()})
		}
	}
	return files, nil
}

func (d OS) open(name string, flags int) (File, error) {
	file, err := os.OpenFile(d.Path(name), flags, 0o600)
	if err != nil {
		return nil, err
	}
	if flags&os.O_CREATE != 0 {
		d.adopt(name)
	}
	return osFile{file}, nil
}

// adopt gives what root creates to the folder's owner, so that a repair run with
// sudo does not lock the service out.
func (d OS) adopt(name string) {
	var folder unix.Stat_t
	if os.Geteuid() == 0 && unix.Stat(string(d), &folder) == nil && folder.Uid != 0 {
		_ = os.Lchown(d.Path(name), int(folder.Uid), int(folder.Gid)) // some file systems have no owners
	}
}

// Create implements Dir.
func (d OS) Create(name string) (File, error) { return d.open(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC) }

// Open implements Dir.
func (d OS) Open(name string) (File, error) { return d.open(name, os.O_RDONLY) }

// OpenToWrite implements Dir.
func (d OS) OpenToWrite(name string) (File, error) { return d.open(name, os.O_RDWR) }

// Rename implements Dir.
func (d OS) Rename(from, to string) error { return os.Rename(d.Path(from), d.Path(to)) }

// Remove implements Dir.
func (d OS) Remove(name string) error { return os.Remove(d.Path(name)) }

// Sync implements Dir.
func (d OS) Sync() error { return atomicfile.SyncDir(string(d)) }

// SetAside implements Dir. A hard link needs no space, so it is tried first.
func (d OS) SetAside(name string) (string, error) {
	folder := d.Path(AsideFolder)
	if err := makeDurableDir(folder); err != nil {
		return "", err
	}
	d.adopt(AsideFolder)
	for attempt := 1; ; attempt++ {
		target := filepath.Join(folder, fmt.Sprintf("%s.%d", name, attempt))
		err := os.Link(d.Path(name), target)
		if err != nil && !errors.Is(err, fs.ErrExist) {
			err = copyFile(d.Path(name), target)
		}
		if !errors.Is(err, fs.ErrExist) {
			return target, errors.Join(err, atomicfile.SyncDir(folder))
		}
	}
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Sync(), target.Close())
}

// Reserve implements Dir.
func (d OS) Reserve(name string, bytes int64) error {
	file, err := os.OpenFile(d.Path(name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	d.adopt(name)
	return errors.Join(allocate(file, bytes), file.Close())
}

// Reserved implements Dir.
func (d OS) Reserved(name string) int64 {
	var stat unix.Stat_t
	if unix.Stat(d.Path(name), &stat) != nil {
		return 0
	}
	return stat.Blocks * 512
}

// fill reserves space the portable way, by writing it.
func fill(file *os.File, bytes int64) error {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil || size >= bytes {
		return errors.Join(err, file.Truncate(bytes))
	}
	zeros := make([]byte, 64<<10)
	for ; size < bytes && err == nil; size += int64(len(zeros)) {
		_, err = file.Write(zeros[:min(int64(len(zeros)), bytes-size)])
	}
	return err
}

// Usage implements Dir.
func (d OS) Usage() (freeBytes, totalBytes int64, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(string(d), &stat); err != nil {
		return 0, 0, err
	}
	unit := blockBytes(&stat)
	return int64(stat.Bavail) * unit, int64(stat.Blocks) * unit, nil
}
