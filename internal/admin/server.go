// Package admin is the HTTP API of a running process, and the client that
// commands use to reach it.
package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/internal/api"
	"holdfast/internal/broker/listener"
)

const apiPrefix = "/api/v1/"

// Node is the process that the server reports on.
type Node interface {
	Level() api.Level
	Status() api.Status
}

// Routes are handlers under /api/v1/, behind the token. The zero value has none.
type Routes struct{ mux http.ServeMux }

// Handle adds a handler, which it may while requests are served.
func (routes *Routes) Handle(pattern string, handler http.Handler) {
	routes.mux.Handle(pattern, handler)
}

func (routes *Routes) has(r *http.Request) bool {
	_, pattern := routes.mux.Handler(r)
	return pattern != ""
}

// Server answers on the admin port. Its own Routes last as long as it does.
type Server struct {
	Routes
	// service holds the routes that need the log, and is nil while nothing runs on it.
	service atomic.Pointer[Routes]
	peers   atomic.Pointer[Peers] // nil outside a cluster

	node   Node
	tokens Tokens
	open   *http.ServeMux
	http   *http.Server
	cancel context.CancelFunc
}

// NewServer returns a server with the probes, the metrics and the status.
func NewServer(node Node, tokens Tokens, metrics http.Handler, logger hclog.Logger) *Server {
	s := &Server{node: node, tokens: tokens, open: http.NewServeMux()}
	requests, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	s.http = &http.Server{
		Handler:           s,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ConnState:         (&idleConnections{max: listener.MaxIdleAdminSockets()}).follow,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ErrorLog:          logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}
	s.HandleOpen("GET /metrics", metrics)
	s.HandleOpen("GET /livez", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(w, api.LevelLive)
	}))
	s.HandleOpen("GET /readyz", http.HandlerFunc(s.serveReadiness))
	s.Handle("GET /api/v1/status", JSON(func(r *http.Request) (api.Status, error) {
		if IsReadOnly(r) {
			return withoutFiles(node.Status()), nil
		}
		return node.Status(), nil
	}))
	return s
}

// SetServiceRoutes replaces the routes that need the log. With nil they answer that Holdfast is not ready.
func (s *Server) SetServiceRoutes(routes *Routes) { s.service.Store(routes) }

// HandleOpen adds a handler outside /api/v1/, for anyone.
func (s *Server) HandleOpen(pattern string, handler http.Handler) { s.open.Handle(pattern, handler) }

// Serve answers requests until Shutdown.
func (s *Server) Serve(listener net.Listener) error {
	if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Shutdown cancels the requests in progress and waits for them while ctx lasts.
func (s *Server) Shutdown(ctx context.Context) {
	s.cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !strings.HasPrefix(r.URL.Path, apiPrefix) {
		s.open.ServeHTTP(w, r)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	r.Body = http.MaxBytesReader(w, r.Body, maxRequestBytes)
	service := s.service.Load()
	r, err := s.tokens.authorize(w, r)
	switch {
	case err != nil:
		WriteError(w, err)
	case s.has(r):
		s.mux.ServeHTTP(w, r)
	case service != nil:
		service.mux.ServeHTTP(w, r)
	case s.peers.Load() != nil:
		s.serveThroughLeader(w, r, true)
	case s.node.Level() == api.LevelLive:
		WriteError(w, api.Errorf(api.Unavailable, "Holdfast is starting or stopping: wait with `holdfast status --wait running`"))
	default:
		s.mux.ServeHTTP(w, r)
	}
}

func (s *Server) serveReadiness(w http.ResponseWriter, r *http.Request) {
	wanted := api.LevelFull
	if name := r.URL.Query().Get("level"); name != "" {
		var err error
		if wanted, err = api.ParseLevel(name); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
	}
	level := s.node.Level()
	if level.Rank() < wanted.Rank() {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = fmt.Fprintln(w, level)
}
