package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// reserve allocates disk blocks for a file's first bytes without changing its
// size. Failure is not an error: the blocks of an earlier call are still there,
// and that is what they are for.
func reserve(file *os.File, bytes int64) {
	_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, bytes)
}
