package runtime

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"reflect"
	"sync/atomic"
	"syscall"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"holdfast/internal/admin"
	"holdfast/internal/admin/console"
	"holdfast/internal/api"
	"holdfast/internal/config"
	"holdfast/internal/files/datadir"
)

// AdminAddress returns the address that the HTTP server is bound to.
func (r *Runtime) AdminAddress() string { return r.adminAddress }

// startAdmin comes before recovery, so that /livez answers during a long one.
func (r *Runtime) startAdmin(_ context.Context, cfg *config.Config) error {
	tokens, err := admin.EnsureTokens(cfg.Admin.TokenFile, cfg.Admin.ReadTokenFile)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cfg.Admin.Listen)
	if err != nil {
		return listenError("admin.listen", cfg.Admin.Listen, err)
	}
	r.adminAddress = listener.Addr().String()
	var certificates atomic.Pointer[tls.Config]
	if certificates.Store(r.announceAdmin(cfg)); certificates.Load() != nil {
		listener = tls.NewListener(listener, &tls.Config{
			GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return certificates.Load(), nil },
		})
	}
	r.parts.add(part{prepare: func(_ context.Context, current, next *config.Config, _ *api.Plan) func() {
		if reflect.DeepEqual(current.Admin, next.Admin) {
			return nil
		}
		return func() { certificates.Store(r.announceAdmin(next)) }
	}})

	metrics := promhttp.HandlerFor(r.metrics, promhttp.HandlerOpts{DisableCompression: true})
	r.admin = admin.NewServer(reporter{r}, tokens, metrics, r.logger.Named("admin"))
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

// announceAdmin tells commands how to reach the port, and returns its TLS settings, if it has any.
func (r *Runtime) announceAdmin(cfg *config.Config) *tls.Config {
	holder := datadir.Holder{PID: os.Getpid(), AdminAddress: r.adminAddress, TokenFile: cfg.Admin.TokenFile}
	certificates, _ := cfg.Admin.TLS.Loaded().Server() // loading the config has checked them
	if certificates != nil {
		holder.CertFile, holder.CertFingerprint = cfg.Admin.TLS.CertFile, admin.Fingerprint(certificates.Certificates[0].Certificate[0])
	}
	r.dataDir.Announce(holder, cfg.Path)
	return certificates
}

func listenError(key, address string, err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%s is already in use; stop what listens there, or change %s", address, key)
	}
	return fmt.Errorf("%w; change %s", err, key)
}
