package runtime

import (
	"context"
	"os"

	"holdfast/durability"
	"holdfast/internal/api"
	"holdfast/internal/cli/backup"
	"holdfast/internal/config"
	"holdfast/internal/wal"
)

type logPart struct {
	log *durability.Log
}

func (r *Runtime) startLog(_ context.Context, cfg *config.Config) (err error) {
	settings := cfg.Durability
	if err := backup.CheckFinished(cfg.DataDir); err != nil {
		return err
	}
	options := wal.Options(settings)
	options.Logger = r.logger.Named("wal")
	if files, _ := os.ReadDir(settings.DataDir); !settings.Enabled && len(files) > 0 {
		options.Logger.Warn("durability is off, so the log of an earlier run is neither read nor changed", "dir", settings.DataDir)
	}
	leftBehind := wal.LeftBehind(cfg.DataDir, settings.DataDir)
	if r.log, err = durability.Open(options); err != nil {
		return err
	}
	if settings.Enabled {
		if leftBehind != "" {
			options.Logger.Warn("started an empty log, without the last run's sessions and messages; if that is not meant, stop, then mount its disk or set durability.data_dir",
				"dir", settings.DataDir, "last_dir", leftBehind)
		}
		wal.NotePlace(cfg.DataDir, settings.DataDir)
	}
	r.metrics.MustRegister(wal.NewCollector(r.log, settings.MaxDiskBytes))
	r.add(part{
		describe: func(status *api.Status) {
			stats := r.log.Stats()
			status.Durability = api.LogStatus{Enabled: stats.Enabled, FsyncPolicy: settings.FsyncPolicy, SizeBytes: stats.SizeBytes, Full: stats.Full}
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
