package runtime

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"holdfast/internal/config"
	"holdfast/internal/ledgerops"
	"holdfast/internal/store"
)

const storeRetryPause = 5 * time.Second

type storePart struct {
	// store holds the ledger and the leases.
	store *store.Store
}

// startStore cannot fail: the local broker serves whether or not the store does.
func (r *Runtime) startStore(_ context.Context, cfg *config.Config) error {
	r.store = store.Open(store.OptionsFrom(cfg))
	strays := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "holdfast_ledger_unconfigured_records",
		Help: "Ledger records with live filters that the config did not mention at start.",
	})
	r.metrics.MustRegister(r.store, strays)
	r.add(part{stop: func(context.Context) error {
		r.store.Close()
		return nil
	}})
	r.add(part{stop: background(func(ctx context.Context) { strays.Set(float64(r.reportStrayRecords(ctx))) })})
	return nil
}

// reportStrayRecords warns of broker sessions that go on collecting messages
// with nobody to fetch them. It waits until the store can be read.
func (r *Runtime) reportStrayRecords(ctx context.Context) (count int) {
	logger := r.logger.Named("ledger")
	for first := true; ; first = false {
		strays, err := ledgerops.New(r.config.Load(), r.store).Strays(ctx)
		for _, record := range strays {
			logger.Warn("the ledger has a record with live filters that no session in the config mentions",
				"broker", record.Broker, "client_id", record.ClientID, "last_session_name", record.Session, "filters", record.Live(),
				"advice", ledgerops.StrayAdvice)
		}
		if err == nil || ctx.Err() != nil {
			return len(strays)
		}
		if first {
			logger.Error("cannot read the ledger; sessions that need it will wait", "error", err)
		}
		select {
		case <-time.After(storeRetryPause):
		case <-ctx.Done():
			return 0
		}
	}
}
