// Package vfs is the log's view of its folder, narrow enough that a test can
// put a disk that loses power behind it.
package vfs

import (
	"errors"
	"io"
	"syscall"
)

// ErrLocked means that another process holds the folder.
var ErrLocked = errors.New("in use by another process")

// AsideFolder is the subfolder that keeps damaged files.
const AsideFolder = "damaged"

// Dir is one flat folder. Changes to names are durable only after Sync.
type Dir interface {
	// Path spells a name for people.
	Path(name string) string
	// Lock creates the folder if needed and claims it until Close.
	Lock() (io.Closer, error)
	// List returns the files in order of name. It reads names before sizes.
	List() ([]Info, error)
	// Create makes an empty file, or empties an existing one.
	Create(name string) (File, error)
	Open(name string) (File, error)
	OpenToWrite(name string) (File, error)
	Rename(from, to string) error
	Remove(name string) error
	Sync() error
	// SetAside durably keeps a file's content in AsideFolder, and returns its path there.
	SetAside(name string) (string, error)
	// Reserve makes a file occupy this much of the disk, more or less than before.
	Reserve(name string, bytes int64) error
	// Reserved is how much of the disk a file occupies, or 0 if that is unknown.
	Reserved(name string) int64
	// Usage measures the file system that holds the folder.
	Usage() (freeBytes, totalBytes int64, err error)
}

// Info describes a file.
type Info struct {
	Name  string
	Bytes int64
}

// File is an open file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(bytes int64) error
	Sync() error
}

// IsFull reports whether an error is for lack of space.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// IsOutOfDescriptors reports whether an error is for too many open files.
func IsOutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
