// Package datadir holds a data folder for one process, and lets commands find that process.
package datadir

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"holdfast/internal/files/atomicfile"
)

const (
	lockFile   = "holdfast.lock"
	nodeIDFile = "node_id"
)

// Holder describes the process that holds a data folder, or that last held it and was killed.
type Holder struct {
	PID          int    `json:"pid"`
	AdminAddress string `json:"admin_address"`
	TokenFile    string `json:"token_file"`
	// CertFile and CertFingerprint are set if the admin port speaks TLS.
	CertFile        string `json:"cert_file,omitempty"`
	CertFingerprint string `json:"cert_fingerprint,omitempty"`
}

// Dir is a locked data folder.
type Dir struct {
	path    string
	lock    *os.File
	pointer string
}

// Lock creates the folder if needed, and takes it for this process.
func Lock(path string) (*Dir, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("create the data folder: %w; set data_dir to a folder that this user can write", err)
	}
	lock, err := os.OpenFile(filepath.Join(path, lockFile), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the data folder: %w; set data_dir to a folder that this user can write", err)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = lock.Close()
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("lock the data folder %s: %w; put data_dir on a local disk", path, err)
		}
		who := "another process"
		if holder, ok := HolderOf(path); ok {
			who = fmt.Sprintf("process %d", holder.PID)
		}
		return nil, fmt.Errorf("the data folder %s is locked by %s; stop that one, or set another data_dir", path, who)
	}
	return &Dir{path: path, lock: lock}, nil
}

// NodeID returns the ID kept in the folder, and generates one the first time.
func (d *Dir) NodeID() (string, error) {
	path := filepath.Join(d.path, nodeIDFile)
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", fmt.Errorf("read the node ID: %w", err)
	}
	if id := strings.TrimSpace(string(content)); id != "" {
		return id, nil
	}
	id := "node-" + strings.ToLower(rand.Text()[:12])
	if err := atomicfile.Write(path, []byte(id+"\n"), 0o600); err != nil {
		return "", fmt.Errorf("store the node ID: %w", err)
	}
	return id, nil
}

// Announce records how to reach this process. It may fail, on a full disk for
// one: commands then use the address in the config.
func (d *Dir) Announce(holder Holder, configPath string) {
	content, _ := json.Marshal(holder)
	_, _ = d.lock.WriteAt(content, 0)
	_ = d.lock.Truncate(int64(len(content)))
	if pointer := pointerPath(configPath); pointer != "" && os.MkdirAll(filepath.Dir(pointer), 0o700) == nil {
		if os.WriteFile(pointer, content, 0o600) == nil {
			d.pointer = pointer
		}
	}
}

// Release withdraws the announcement and unlocks the folder.
func (d *Dir) Release() error {
	if d.pointer != "" {
		_ = os.Remove(d.pointer)
	}
	return errors.Join(d.lock.Truncate(0), d.lock.Close())
}
