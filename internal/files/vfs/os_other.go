//go:build !linux

package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

func allocate(file *os.File, bytes int64) error { return fill(file, bytes) }

func blockBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bsize) }
