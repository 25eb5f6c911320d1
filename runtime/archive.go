package runtime

import (
	"context"
	"fmt"

	"holdfast/internal/api"
	"holdfast/internal/archive"
	"holdfast/internal/config"
)

func (s *service) startArchive(cfg *config.Config) (err error) {
	if cfg.Archive.Enabled {
		s.archive, err = archive.Open(archive.Options{
			Settings: archive.SettingsFrom(cfg.Archive), Path: cfg.Archive.Path, Log: s.log, Logger: s.logger.Named("archive"),
		})
		if err != nil {
			return err
		}
		s.parts.add(archiveAsPart(s.archive))
	} else {
		s.reportStrandedFeed()
	}
	s.routes.HandleArchive(archive.Reader{Path: cfg.Archive.Path})
	return s.expose(archive.NewCollector(s.archive))
}

func archiveAsPart(a *archive.Archive) part {
	return part{
		describe: func(status *api.Status) {
			now := a.Status()
			status.Archive = api.ArchiveStatus{Enabled: true, LagMessages: now.LagMessages, LagSeconds: now.Lag.Seconds(), LastError: now.LastError}
		},
		prepare: func(_ context.Context, _, next *config.Config, _ *api.Plan) func() {
			return func() { a.Reconfigure(archive.SettingsFrom(next.Archive)) }
		},
		stop: func(context.Context) error {
			a.Close()
			return nil
		},
	}
}

// reportStrandedFeed warns of messages that waited for the archive when it was turned off.
func (s *service) reportStrandedFeed() {
	for _, feed := range s.log.Queues(archive.FeedName) {
		if feed.Len() == 0 {
			continue
		}
		warning := fmt.Sprintf("%d messages wait in the log for the archive, which is off; set archive.enabled to write them", feed.Len())
		s.logger.Warn(warning)
		s.parts.add(part{describe: func(status *api.Status) { status.Warnings = append(status.Warnings, warning) }})
	}
}
