package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"holdfast/internal/files/atomicfile"
)

// CheckEmpty refuses folders that hold anything. One that is absent is empty.
func CheckEmpty(folders ...string) error {
	for _, folder := range folders {
		names, err := contents(folder)
		if err != nil {
			return err
		}
		if len(names) > 0 {
			return fmt.Errorf("the data folder %s is not empty: it holds %s; stop Holdfast and move the folder away, or set another data_dir", folder, names[0])
		}
	}
	return nil
}

func contents(folder string) (names []string, err error) {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if entry.Name() != "lost+found" {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// Fill runs write on an empty data folder and log folder, which no process can start on
// until it has succeeded. If it fails, the folders are left as they were.
func Fill(dataDir, logDir string, write func() error) (err error) {
	if err := CheckEmpty(dataDir, logDir); err != nil {
		return err
	}
	created := slices.Concat(missingFolders(logDir), missingFolders(dataDir))
	dir, err := Lock(dataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dir.Release()) }()
	if names, _ := contents(dataDir); len(names) > 1 { // another process came and went since the check
		return CheckEmpty(dataDir)
	}
	marker := filepath.Join(dataDir, RestoreMarker)
	if err = atomicfile.Write(marker, nil, 0o600); err == nil {
		err = write()
	}
	if err == nil {
		handOver(created, dataDir, logDir)
		return errors.Join(os.Remove(marker), atomicfile.SyncDir(dataDir))
	}
	for _, folder := range []string{logDir, dataDir} {
		names, _ := contents(folder)
		for _, name := range names {
			_ = os.RemoveAll(filepath.Join(folder, name))
		}
	}
	for _, folder := range created {
		_ = os.Remove(folder)
	}
	return err
}

// missingFolders lists a path and its parents as far as they do not exist, the deepest first.
func missingFolders(path string) (missing []string) {
	for ; ; path = filepath.Dir(path) {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return missing
		}
		missing = append(missing, path)
	}
}

// handOver gives what root has made to the owner of the folder around it, so that a
// command run with sudo does not lock the service out.
func handOver(created []string, filled ...string) {
	if os.Geteuid() != 0 {
		return
	}
	inherit := func(path string) {
		if parent, err := os.Stat(filepath.Dir(path)); err == nil {
			if owner, ok := parent.Sys().(*syscall.Stat_t); ok {
				_ = os.Lchown(path, int(owner.Uid), int(owner.Gid)) // some file systems have no owners
			}
		}
	}
	for _, folder := range slices.Backward(created) {
		inherit(folder)
	}
	for _, folder := range filled {
		names, _ := contents(folder)
		for _, name := range names {
			inherit(filepath.Join(folder, name))
		}
	}
}
