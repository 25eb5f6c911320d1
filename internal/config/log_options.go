package config

import (
	"time"

	"holdfast/durability"
)

// LogOptions turns the section into the log's options.
func (d Durability) LogOptions() durability.Options {
	return durability.Options{
		Dir:                    d.DataDir,
		Disabled:               !d.Enabled,
		SyncAlways:             d.FsyncPolicy == FsyncAlways,
		SyncInterval:           time.Duration(d.FsyncIntervalMs) * time.Millisecond,
		Codec:                  durability.Codec(d.Codec),
		MaxSegmentBytes:        d.MaxSegmentBytes,
		CheckpointEveryAppends: d.CheckpointEveryAppends,
		MaxDiskBytes:           d.MaxDiskBytes,
		Salvage:                d.OnCorruption == CorruptionSalvage,
		RetainedInMemory:       d.Persist.Retained == PersistMemory,
	}
}
