package backup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"holdfast/durability"
	"holdfast/internal/archive"
	"holdfast/internal/config"
	"holdfast/internal/store"
)

// Taken describes a finished backup.
type Taken struct {
	Path  string `json:"path"`
	Parts []Part `json:"parts"`
	// Log is the check of the log's copy, if there is a log.
	Log *durability.Report `json:"log,omitempty"`
}

type taker struct {
	creations
	cfg      *config.Config
	dir      string
	manifest Manifest
}

// Take copies the log, the ledger, the archive and the node ID into an empty or
// new folder. Holdfast may be running, and is not held up.
//
// The log goes first. The ledger and the archive only gain knowledge, so their later
// copies cover all that the log's copy refers to, or has already handed over.
func Take(ctx context.Context, cfg *config.Config, dir string) (Taken, error) {
	if name, err := firstEntry(dir); err != nil {
		return Taken{}, fmt.Errorf("%w; name a new or empty folder", err)
	} else if name != "" {
		return Taken{}, fmt.Errorf("%s is not empty; name a new or empty folder", dir)
	}
	t := &taker{cfg: cfg, dir: dir, manifest: Manifest{Version: formatVersion, CreatedAt: time.Now().UTC().Truncate(time.Second)}}
	taken, err := t.take(ctx)
	if err != nil {
		t.undo()
		return Taken{}, fmt.Errorf("no backup was made: %w", err)
	}
	return taken, nil
}

func (t *taker) take(ctx context.Context) (Taken, error) {
	if err := t.folder(t.dir); err != nil {
		return Taken{}, err
	}
	if t.cfg.Cluster != nil {
		time.Sleep(followerLag)
	}
	report, err := t.copyLog(ctx)
	if err != nil {
		return Taken{}, err
	}
	copyLedger := t.copyLedger
	if report != nil && report.Cluster != "" {
		copyLedger = t.detachLog
	}
	for _, step := range []func(context.Context) error{copyLedger, t.copyArchive, t.copyNodeID, t.finish} {
		if err := step(ctx); err != nil {
			return Taken{}, err
		}
	}
	return Taken{t.dir, partsOf(t.manifest.Files, t.cfg), report}, nil
}

func (t *taker) add(ctx context.Context, name string, content io.Reader) error {
	file, err := t.file(ctx, filepath.Join(t.dir, name), content)
	file.Name = name
	t.manifest.Files = append(t.manifest.Files, file)
	return err
}

func (t *taker) copyLog(ctx context.Context) (*durability.Report, error) {
	err := durability.Copy(t.cfg.Durability.DataDir, func(name string, content io.Reader) error {
		return t.add(ctx, path.Join(logFolder, name), content)
	})
	switch absent := errors.Is(err, durability.ErrNoLog); {
	case absent && t.cfg.Durability.Enabled:
		return nil, fmt.Errorf("%w; use the node's own config (--config) and environment", err)
	case absent:
		return nil, nil
	case err != nil:
		return nil, err
	}
	report, err := durability.Verify(filepath.Join(t.dir, logFolder))
	return &report, err
}

// addSnapshot lists a file that its owner writes, unless it answers with absent.
func (t *taker) addSnapshot(ctx context.Context, name string, absent error, snapshot func(path string) error) error {
	target := filepath.Join(t.dir, name)
	if err := snapshot(target); errors.Is(err, absent) {
		return nil
	} else if err != nil {
		return err
	}
	t.note(target)
	content, err := os.Open(target)
	if err != nil {
		return err
	}
	defer content.Close()
	file, err := measure(ctx, content)
	file.Name = name
	t.manifest.Files = append(t.manifest.Files, file)
	return err
}

func (t *taker) copyLedger(ctx context.Context) error {
	ledger := store.Open(store.OptionsFrom(t.cfg))
	defer ledger.Close()
	return t.addSnapshot(ctx, ledgerName, store.ErrNeverWritten, func(path string) error { return ledger.Snapshot(ctx, path) })
}

func (t *taker) copyArchive(ctx context.Context) error {
	return t.addSnapshot(ctx, archiveName, fs.ErrNotExist, func(path string) error { return archive.Snapshot(ctx, t.cfg.Archive.Path, path) })
}

func (t *taker) copyNodeID(ctx context.Context) error {
	content, err := os.ReadFile(filepath.Join(t.cfg.DataDir, nodeIDName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return t.add(ctx, nodeIDName, bytes.NewReader(content))
}

func (t *taker) finish(ctx context.Context) error {
	if len(t.manifest.Files) == 0 {
		return fmt.Errorf("there is no state in %s; name the config of the node with --config", t.cfg.DataDir)
	}
	content, err := json.MarshalIndent(t.manifest, "", "  ")
	if err = errors.Join(err, t.syncNames()); err != nil {
		return err
	}
	_, err = t.file(ctx, filepath.Join(t.dir, manifestName), bytes.NewReader(append(content, '\n')))
	return errors.Join(err, t.syncNames())
}
