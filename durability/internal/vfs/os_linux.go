package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Sync skips the timestamps, which saves a journal write.
func (f osFile) Sync() error {
	err := ignoringInterrupts(func() error { return unix.Fdatasync(int(f.Fd())) })
	if err != nil {
		return &os.PathError{Op: "fdatasync", Path: f.Name(), Err: err}
	}
	return nil
}

// allocate claims blocks without writing them, and leaves the file's size at 0.
func allocate(file *os.File, bytes int64) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return err
	}
	if stat.Size > 0 {
		return fill(file, bytes)
	}
	if stat.Blocks*512 > bytes {
		// Blocks past the end can only be given back all at once.
		if err := file.Truncate(0); err != nil || bytes == 0 {
			return err
		}
	}
	if bytes == 0 {
		return nil
	}
	err := ignoringInterrupts(func() error { return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, bytes) })
	if errors.Is(err, errors.ErrUnsupported) {
		return fill(file, bytes)
	}
	return err
}

func ignoringInterrupts(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func blockBytes(stat *unix.Statfs_t) int64 {
	return int64(stat.Frsize) //nolint:unconvert // 32 bits wide on arm
}
