package runtime

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"holdfast/internal/admin"
	"holdfast/internal/admin/console"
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

	metrics := promhttp.HandlerFor(r.metrics, promhttp.HandlerOpts{DisableCompression: true})
	r.admin = admin.NewServer(reporter{r}, token, metrics, r.logger.Named("admin"))
	r.admin.HandleOpen("GET /", console.Handler())
	served := background(func(context.Context) {
		if err := r.admin.Serve(listener); err != nil {
			r.fail(fmt.Errorf("serve the admin port: %w", err))
		}
	})
	r.parts.add(part{stop: func(ctx context.Context) error {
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
