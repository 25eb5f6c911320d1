package runtime

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"holdfast/internal/api"
	"holdfast/internal/cli/ledgerops"
	"holdfast/internal/config"
	"holdfast/internal/store"
)

const strayCheckInterval = 2 * time.Second

type storePart struct {
	// store holds the ledger and the leases.
	store *store.Store
}

// startStore cannot fail: the local broker serves whether or not the store does.
func (r *Runtime) startStore(_ context.Context, cfg *config.Config) error {
	r.store = store.Open(store.OptionsFrom(cfg))
	var strays atomic.Pointer[[]string]
	strays.Store(new([]string))
	r.metrics.MustRegister(r.store, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "holdfast_ledger_unconfigured_records",
		Help: "Ledger records with live filters that the config does not mention.",
	}, func() float64 { return float64(len(*strays.Load())) }))
	r.add(part{stop: func(context.Context) error {
		r.store.Close()
		return nil
	}})
	r.add(part{
		describe: func(status *api.Status) { status.Warnings = append(status.Warnings, *strays.Load()...) },
		stop:     background(func(ctx context.Context) { r.followStrayRecords(ctx, &strays) }),
	})
	return nil
}

// followStrayRecords warns of broker sessions that go on collecting messages
// with nobody to fetch them. It ends when none is left, since a reload that
// would leave another behind is refused.
func (r *Runtime) followStrayRecords(ctx context.Context, current *atomic.Pointer[[]string]) {
	logger := r.logger.Named("ledger")
	for first, logged := true, false; ; first = false {
		warnings, err := ledgerops.New(r.config.Load(), r.store).StrayWarnings(ctx)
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
