package runtime

import (
	"context"
	"os"

	"holdfast/durability"
	"holdfast/internal/api"
	"holdfast/internal/config"
	"holdfast/internal/files/datadir"
)

// openLog recovers the log. If it fails later, the process ends.
func (r *Runtime) openLog(_ context.Context, cfg *config.Config) (err error) {
	settings := cfg.Durability
	if err := datadir.CheckRestored(cfg.DataDir); err != nil || cfg.Cluster != nil {
		return err
	}
	if err := checkNotMember(cfg); err != nil {
		return err
	}
	options := settings.LogOptions()
	options.Logger = r.logger.Named("wal")
	if files, _ := os.ReadDir(settings.DataDir); !settings.Enabled && len(files) > 0 {
		options.Logger.Warn("durability is off, so the log of an earlier run is neither read nor changed", "dir", settings.DataDir)
	}
	leftBehind := datadir.LogLeftBehind(cfg.DataDir, settings.DataDir)
	if r.log, err = durability.Open(options); err != nil {
		return err
	}
	if settings.Enabled {
		if leftBehind != "" {
			options.Logger.Warn("started an empty log, without the last run's sessions and messages; if that is not meant, stop, then mount its disk or set durability.data_dir",
				"dir", settings.DataDir, "last_dir", leftBehind)
		}
		datadir.NoteLogPlace(cfg.DataDir, settings.DataDir)
	}
	r.parts.add(part{stop: func(context.Context) error { return r.log.Close() }})
	r.parts.add(part{stop: background(func(ctx context.Context) {
		select {
		case <-r.log.Failed():
			r.fail(r.log.Err())
		case <-ctx.Done():
		}
	})})
	return nil
}

func (s *service) reportLog(cfg *config.Config) error {
	settings := cfg.Durability
	if s.term != nil {
		settings.FsyncPolicy = config.FsyncAlways // in effect: every acknowledgement follows a majority's sync
	}
	s.parts.add(part{describe: func(status *api.Status) {
		stats := s.log.Stats()
		status.Durability = api.LogStatus{Enabled: stats.Enabled, FsyncPolicy: settings.FsyncPolicy, SizeBytes: stats.SizeBytes, Full: stats.Full}
	}})
	return s.expose(newLogCollector(s.log, settings.MaxDiskBytes))
}
