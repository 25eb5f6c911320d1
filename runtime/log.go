package runtime

import (
	"context"
	"time"

	"holdfast/durability"
	"holdfast/internal/admin"
	"holdfast/internal/config"
)

type logPart struct {
	log *durability.Log
}

func (r *Runtime) startLog(_ context.Context, cfg *config.Config) (err error) {
	settings := cfg.Durability
	r.log, err = durability.Open(durability.Options{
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
		Logger:                 r.logger.Named("wal"),
	})
	if err != nil {
		return err
	}
	r.add(part{
		describe: func(status *admin.Status) {
			stats := r.log.Stats()
			status.Durability = admin.LogStatus{Enabled: stats.Enabled, FsyncPolicy: settings.FsyncPolicy, SizeBytes: stats.SizeBytes, Full: stats.Full}
		},
		stop: func(context.Context) error { return r.log.Close() },
	})
	r.add(part{stop: background(func(ctx context.Context) {
		select {
		case <-r.log.Failed():
			r.fail(r.log.Err())
		case <-ctx.Done():
		}
	})})
	return nil
}
