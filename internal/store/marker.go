package store

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"holdfast/internal/files/atomicfile"
)

// markers are files outside the store whose presence says that it once
// existed. Their content is only for people.
type markers struct {
	files []marker

	mu      sync.Mutex // guards the rest
	seen    bool       // this process has used the store
	written bool
}

type marker struct{ path, location string }

func (m *markers) add(path, location string) { m.files = append(m.files, marker{path, location}) }

// inDataDir names the marker after the location, so that a config that points
// to another store finds none.
func (m *markers) inDataDir(dataDir, location string) {
	if dataDir != "" {
		name := fmt.Sprintf("ledger-%08x.marker", crc32.Checksum([]byte(location), castagnoli))
		m.add(filepath.Join(dataDir, name), location)
	}
}

func (m *markers) present() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, file := range m.files {
		m.seen = m.seen || exists(file.path)
	}
	return m.seen
}

// write tries again at the next call if it fails: a full or read-only disk
// must not make a sound store unusable.
func (m *markers) write() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.seen = true; m.written {
		return
	}
	m.written = true
	for _, file := range m.files {
		if exists(file.path) {
			continue
		}
		text := "Holdfast has used a ledger store (" + file.location + ") and will not take its absence for an empty ledger.\n"
		if atomicfile.Write(file.path, []byte(text), 0o644) != nil {
			m.written = false
		}
		adopt(file.path)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// adopt gives a file made by root to the owner of its folder, so that a
// command run with sudo does not lock the service out.
func adopt(path string) {
	var dir unix.Stat_t
	if os.Geteuid() == 0 && unix.Stat(filepath.Dir(path), &dir) == nil {
		_ = os.Lchown(path, int(dir.Uid), int(dir.Gid)) // some file systems have no owners
	}
}
