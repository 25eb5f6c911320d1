package datadir

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"os"
	"path/filepath"
)

// HolderOf returns what the folder's process announced.
func HolderOf(dataDir string) (Holder, bool) { return readHolder(filepath.Join(dataDir, lockFile)) }

// HolderByConfig returns what this user's process announced when it started
// from the config file. It finds a process whose file has since become unreadable.
func HolderByConfig(configPath string) (Holder, bool) { return readHolder(pointerPath(configPath)) }

func readHolder(path string) (holder Holder, ok bool) {
	content, err := os.ReadFile(path)
	ok = err == nil && json.Unmarshal(content, &holder) == nil
	return holder, ok
}

func pointerPath(configPath string) string {
	cache, err := os.UserCacheDir()
	if err != nil || configPath == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(configPath))
	return filepath.Join(cache, "holdfast", hex.EncodeToString(sum[:12]))
}
