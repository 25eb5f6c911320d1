// Package backup copies all of a node's state into a folder, and back.
package backup

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"
)

const formatVersion = 1

// The names inside a backup.
const (
	manifestName = "backup.json"
	logFolder    = "log"
	ledgerName   = "ledger.db"
	archiveName  = "archive.db"
	nodeIDName   = "node_id"
)

// Manifest lists a backup's files. It is written last, so a backup that has one is whole.
type Manifest struct {
	Version   int       `json:"version"`
	CreatedAt time.Time `json:"created_at"`
	Files     []File    `json:"files"`
}

// File is one file of a backup. Its name has slashes.
type File struct {
	Name   string `json:"name"`
	Bytes  int64  `json:"bytes"`
	SHA256 string `json:"sha256"`
}

func (f File) inLog() bool { return path.Dir(f.Name) == logFolder }

func readManifest(dir string) (Manifest, error) {
	content, err := os.ReadFile(filepath.Join(dir, manifestName))
	if errors.Is(err, fs.ErrNotExist) {
		return Manifest{}, fmt.Errorf("%s has no %s, so it is no backup or an unfinished one; name a folder that `holdfast backup` made", dir, manifestName)
	} else if err != nil {
		return Manifest{}, err
	}
	manifest, err := parseManifest(content)
	if err != nil {
		return Manifest{}, fmt.Errorf("%s: %w", filepath.Join(dir, manifestName), err)
	}
	return manifest, nil
}

func parseManifest(content []byte) (m Manifest, err error) {
	err = json.Unmarshal(content, &m)
	switch {
	case m.Version > formatVersion:
		return m, fmt.Errorf("a newer Holdfast made this backup, in format %d; this one reads up to %d: upgrade", m.Version, formatVersion)
	case err != nil:
		return m, fmt.Errorf("the backup is damaged: %w", err)
	case m.Version < 1 || len(m.Files) == 0:
		return m, errors.New("the backup is damaged: it has no version or no files")
	}
	for _, file := range m.Files {
		known := file.inLog() || file.Name == ledgerName || file.Name == archiveName || file.Name == nodeIDName
		if !known || !fs.ValidPath(file.Name) {
			return m, fmt.Errorf("the backup is damaged: it lists %q, which no backup holds", file.Name)
		}
	}
	return m, nil
}
