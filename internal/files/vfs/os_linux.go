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

// ampleBytes of free space are more than another program can take between two calls.
const ampleBytes = 64 << 20

// allocate claims blocks without writing them, past the file's end where it can.
func allocate(file *os.File, bytes int64) error {
	claim := func(bytes int64) error {
		return ignoringInterrupts(func() error { return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, bytes) })
	}
	var stat unix.Stat_t
	var disk unix.Statfs_t
	if err := errors.Join(unix.Fstat(int(file.Fd()), &stat), unix.Fstatfs(int(file.Fd()), &disk)); err != nil {
		return err
	}
	if bytes == 0 {
		return file.Truncate(0)
	}
	if errors.Is(claim(1), errors.ErrUnsupported) {
		return fill(file, bytes)
	}
	var err error
	switch held := stat.Blocks * 512; {
	case held <= bytes:
	case int64(disk.Bavail)*blockBytes(&disk) >= bytes+ampleBytes:
		err = file.Truncate(0)
	default:
		// Blocks past the end can only be given back all at once, and whatever filled
		// the disk would take them. So the end moves out to them first.
		err = errors.Join(file.Truncate(held), file.Truncate(bytes))
	}
	return errors.Join(err, claim(bytes))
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
