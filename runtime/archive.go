package runtime

import (
	"context"
	"fmt"

	"holdfast/internal/api"
	"holdfast/internal/archive"
	"holdfast/internal/config"
)

type archivePart struct {
	archive *archive.Archive // nil when the archive is off
}

func (r *Runtime) startArchive(_ context.Context, cfg *config.Config) (err error) {
	if cfg.Archive.Enabled {
		r.archive, err = archive.Open(archive.Options{
			Settings: archiveSettings(cfg.Archive), Path: cfg.Archive.Path, Log: r.log, Logger: r.logger.Named("archive"),
		})
		if err != nil {
			return err
		}
		r.add(archiveAsPart(r.archive))
	} else {
		r.reportStrandedFeed()
	}
	r.metrics.MustRegister(archive.NewCollector(r.archive))
	r.admin.HandleArchive(archive.Reader{Path: cfg.Archive.Path})
	return nil
}

func archiveAsPart(a *archive.Archive) part {
	return part{
		describe: func(status *api.Status) {
			now := a.Status()
			status.Archive = api.ArchiveStatus{Enabled: true, LagMessages: now.LagMessages, LagSeconds: now.Lag.Seconds(), LastError: now.LastError}
		},
		prepare: func(_ context.Context, _, next *config.Config, _ *api.Plan) func() {
			return func() { a.Reconfigure(archiveSettings(next.Archive)) }
		},
		stop: func(context.Context) error {
			a.Close()
			return nil
		},
	}
}

func archiveSettings(section config.Archive) archive.Settings {
	return archive.Settings{
		BatchSize:      section.BatchSize,
		FlushInterval:  section.FlushInterval,
		RetentionDays:  section.RetentionDays,
		ExcludeTopics:  section.ExcludeTopics,
		ExcludeHeaders: section.ExcludeHeaders,
	}
}

// reportStrandedFeed warns of messages that waited for the archive when it was turned off.
func (r *Runtime) reportStrandedFeed() {
	for _, feed := range r.log.Queues(archive.FeedName) {
		if feed.Len() == 0 {
			continue
		}
		warning := fmt.Sprintf("%d messages wait in the log for the archive, which is off; set archive.enabled to write them", feed.Len())
		r.logger.Warn(warning)
		r.add(part{describe: func(status *api.Status) { status.Warnings = append(status.Warnings, warning) }})
	}
}
