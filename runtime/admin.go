package runtime

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"holdfast/internal/admin"
	"holdfast/internal/admin/console"
	"holdfast/internal/api/version"
	"holdfast/internal/config"
	"holdfast/internal/files/datadir"
)

// AdminAddress returns the address that the HTTP server is bound to.
func (r *Runtime) AdminAddress() string { return r.adminAddress }

// startAdmin comes before recovery, so that /livez answers during a long one.
func (r *Runtime) startAdmin(_ context.Context, cfg *config.Config) error {
	token, err := admin.EnsureToken(cfg.Admin.TokenFile)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cfg.Admin.Listen)
	if err != nil {
		return listenError("admin.listen", cfg.Admin.Listen, err)
	}
	r.adminAddress = listener.Addr().String()
	r.dataDir.Announce(datadir.Holder{PID: os.Getpid(), AdminAddress: r.adminAddress, TokenFile: cfg.Admin.TokenFile}, cfg.Path)

	r.registerProcessMetrics()
	metrics := promhttp.HandlerFor(r.metrics, promhttp.HandlerOpts{DisableCompression: true})
	r.admin = admin.NewServer(reporter{r}, token, metrics, r.logger.Named("admin"))
	r.admin.HandleOpen("GET /", console.Handler())
	served := background(func(context.Context) {
		if err := r.admin.Serve(listener); err != nil {
			r.fail(fmt.Errorf("serve the admin port: %w", err))
		}
	})
	r.add(part{stop: func(ctx context.Context) error {
		r.admin.Shutdown(ctx)
		return served(ctx)
	}})
	return nil
}

func listenError(key, address string, err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%s is already in use; stop what listens there, or change %s", address, key)
	}
	return fmt.Errorf("%w; change %s", err, key)
}

func (r *Runtime) registerProcessMetrics() {
	prometheus.WrapRegistererWithPrefix("holdfast_", r.metrics).MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "build_info", Help: "Always 1; the label names the version.",
			ConstLabels: prometheus.Labels{"version": version.String()},
		}, func() float64 { return 1 }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "readiness_level", Help: "0 live, 1 running, 2 connected, 3 subscribed, 4 full.",
		}, func() float64 { return float64(reporter{r}.Level().Rank()) }),
	)
}
