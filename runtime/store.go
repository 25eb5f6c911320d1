package runtime

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"holdfast/internal/api"
	"holdfast/internal/config"
	"holdfast/internal/store"
	"holdfast/internal/upstream"
)

const strayCheckInterval = 2 * time.Second

// startStore does not wait for the store: the local broker serves whether or not it does.
func (s *service) startStore(cfg *config.Config) error {
	if s.term != nil {
		s.store = store.InLog(s.log)
	} else {
		s.store = store.Open(store.OptionsFrom(cfg))
	}
	if cfg.Cluster != nil {
		s.routes.HandleLedger(s.store)
	}
	var strays atomic.Pointer[[]string]
	strays.Store(new([]string))
	s.parts.add(part{stop: func(context.Context) error {
		s.store.Close()
		return nil
	}})
	s.parts.add(part{
		describe: func(status *api.Status) { status.Warnings = append(status.Warnings, *strays.Load()...) },
		stop:     background(func(ctx context.Context) { s.followStrayRecords(ctx, &strays) }),
	})
	return s.expose(s.store, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "holdfast_ledger_unconfigured_records",
		Help: "Ledger records with live filters that the config does not mention.",
	}, func() float64 { return float64(len(*strays.Load())) }))
}

// followStrayRecords warns of broker sessions that go on collecting messages
// with nobody to fetch them. It ends when none is left, since a reload that
// would leave another behind is refused.
func (s *service) followStrayRecords(ctx context.Context, current *atomic.Pointer[[]string]) {
	logger := s.logger.Named("ledger")
	for first, logged := true, false; ; first = false {
		warnings, err := upstream.StrayWarnings(ctx, s.runtime.config.Load(), s.store)
		switch {
		case err == nil:
			if current.Store(&warnings); len(warnings) == 0 {
				return
			}
			if !logged {
				for _, warning := range warnings {
					logger.Warn(warning)
				}
			}
			logged = true
		case first && ctx.Err() == nil:
			logger.Error("cannot read the ledger; sessions that need it will wait", "error", err)
		}
		select {
		case <-time.After(strayCheckInterval):
		case <-ctx.Done():
			return
		}
	}
}
