package runtime

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"holdfast/internal/api/version"
	"holdfast/internal/config"
)

// expose registers metrics for as long as the owner's parts run.
func (r *Runtime) expose(owner *parts, metrics ...prometheus.Collector) error {
	for _, registerer := range r.registerers {
		for _, collector := range metrics {
			if err := registerer.Register(collector); err != nil {
				return fmt.Errorf("register the metrics: %w; give each runtime a Registerer of its own", err)
			}
			owner.add(part{stop: func(context.Context) error {
				registerer.Unregister(collector)
				return nil
			}})
		}
	}
	return nil
}

func (r *Runtime) exposeProcess(context.Context, *config.Config) error {
	// These describe the whole program, so an embedder's registerer does not get them.
	prometheus.WrapRegistererWithPrefix("holdfast_", r.metrics).MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return r.expose(&r.parts,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "holdfast_build_info", Help: "Always 1; the label names the version.",
			ConstLabels: prometheus.Labels{"version": version.String()},
		}, func() float64 { return 1 }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "holdfast_readiness_level", Help: "0 live, 1 running, 2 connected, 3 subscribed, 4 full.",
		}, func() float64 { return float64(reporter{r}.Level().Rank()) }),
	)
}
