// Package wal joins the log to the rest of the program: its settings, its metrics
// and what the wal commands print.
package wal

import (
	"time"

	"holdfast/durability"
	"holdfast/internal/config"
)

// Options turns the durability section into the log's options.
func Options(settings config.Durability) durability.Options {
	return durability.Options{
		Dir:                    settings.DataDir,
		Disabled:               !settings.Enabled,
		SyncAlways:             settings.FsyncPolicy == config.FsyncAlways,
		SyncInterval:           time.Duration(settings.FsyncIntervalMs) * time.Millisecond,
		Codec:                  durability.Codec(settings.Codec),
		MaxSegmentBytes:        settings.MaxSegmentBytes,
		CheckpointEveryAppends: settings.CheckpointEveryAppends,
		MaxDiskBytes:           settings.MaxDiskBytes,
		Salvage:                settings.OnCorruption == config.CorruptionSalvage,
		RetainedInMemory:       settings.Persist.Retained == config.PersistMemory,
	}
}
