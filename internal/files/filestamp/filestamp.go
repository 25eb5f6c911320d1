// Package filestamp tells, without reading a file, whether it may have changed.
package filestamp

import "golang.org/x/sys/unix"

// Stamp differs after a file is replaced or written, unless the write follows
// the last within the resolution of the file system's times.
type Stamp struct {
	inode             uint64
	size              int64
	modified, changed unix.Timespec
}

// Of follows symbolic links.
func Of(path string) (Stamp, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return Stamp{stat.Ino, stat.Size, stat.Mtim, stat.Ctim}, err
}
