package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"holdfast/durability"
	"holdfast/internal/config"
	"holdfast/internal/files/atomicfile"
	"holdfast/internal/files/datadir"
)

// Restored describes a finished restore.
type Restored struct {
	CreatedAt time.Time `json:"created_at"`
	Parts     []Part    `json:"parts"`
	// Notes name the parts that were left out, and what to do about each.
	Notes []string `json:"notes,omitempty"`
}

// Restore puts a backup's parts where the config wants them. It overwrites nothing,
// checks every file, and leaves nothing behind if it fails.
func Restore(ctx context.Context, cfg *config.Config, dir string) (Restored, error) {
	manifest, err := readManifest(dir)
	if err != nil {
		return Restored{}, err
	}
	if err := datadir.CheckEmpty(cfg.DataDir, cfg.Durability.DataDir); err != nil {
		return Restored{}, err
	}
	restored := Restored{CreatedAt: manifest.CreatedAt}
	var files []File
	for _, file := range manifest.Files {
		if note := reasonToSkip(file, cfg, dir); note != "" {
			restored.Notes = append(restored.Notes, note)
		} else {
			files = append(files, file)
		}
	}
	var made creations
	if err := made.restore(ctx, cfg, dir, files); err != nil {
		made.undo()
		return Restored{}, fmt.Errorf("nothing was restored: %w", err)
	}
	restored.Parts = partsOf(files, cfg)
	return restored, nil
}

// reasonToSkip keeps a ledger or an archive that lives outside the data folder and
// has survived: it is newer than the backup's, and other nodes may share it.
func reasonToSkip(file File, cfg *config.Config, dir string) string {
	part := partOf(file, cfg)
	if file.Name == ledgerName && cfg.Stores.ManagedSubscriptions.Type != config.StoreBolt {
		return fmt.Sprintf("The ledger is in %s and was left as it is. If it is lost too, run `holdfast ledger copy --from %s`.",
			part.Place, filepath.Join(dir, ledgerName))
	}
	if _, err := os.Lstat(part.Place); err == nil && !file.inLog() {
		return fmt.Sprintf("The %s at %s exists and was left as it is.", part.Name, part.Place)
	}
	return ""
}

func (c *creations) restore(ctx context.Context, cfg *config.Config, dir string, files []File) error {
	marker := filepath.Join(cfg.DataDir, datadir.RestoreMarker)
	if _, err := c.file(ctx, marker, strings.NewReader("")); err != nil {
		return err
	}
	if err := c.syncNames(); err != nil {
		return err
	}
	for _, file := range files {
		target := partOf(file, cfg).Place
		if file.inLog() {
			target = filepath.Join(target, path.Base(file.Name))
		}
		if err := c.restoreFile(ctx, filepath.Join(dir, file.Name), target, file); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(files, File.inLog) {
		if _, err := c.file(ctx, filepath.Join(cfg.Durability.DataDir, durability.RewoundMarker), strings.NewReader("")); err != nil {
			return err
		}
	}
	if err := c.syncNames(); err != nil {
		return err
	}
	return errors.Join(os.Remove(marker), atomicfile.SyncDir(cfg.DataDir))
}

func (c *creations) restoreFile(ctx context.Context, source, target string, want File) error {
	content, err := os.Open(source)
	if err != nil {
		return err
	}
	defer content.Close()
	got, err := c.file(ctx, target, content)
	if err == nil && got.SHA256 != want.SHA256 {
		return fmt.Errorf("the backup is damaged: %s does not match its checksum; use another backup", source)
	}
	return err
}
