// Package runtime builds Holdfast from a config and runs it. It is what
// `holdfast run` calls, and the way to embed Holdfast in another program:
// see docs/embedding.md.
package runtime

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"holdfast/durability"
	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/api/version"
	"holdfast/internal/broker/inprocess"
	"holdfast/internal/cluster"
	"holdfast/internal/config"
	"holdfast/internal/files/datadir"
)

// stopTimeout bounds how long a stop waits for peers to settle what is in flight.
const stopTimeout = 10 * time.Second

// ErrConfig matches, with errors.Is, an error that says the config is invalid.
var ErrConfig = errors.New("invalid config")

// Options say what to run.
type Options struct {
	// ConfigFile is a YAML or JSON file, which is watched for changes. With no Config either, the defaults run.
	ConfigFile string
	// Config is the text of such a file, in its place. Its paths are relative to the working directory.
	Config string
	// LogOutput receives the process's log. The default is standard error.
	LogOutput io.Writer
	// Logger receives that log in place of LogOutput, as far as log.level lets it through.
	Logger *slog.Logger
	// Registerer also gets Holdfast's metrics, until the runtime stops.
	Registerer prometheus.Registerer
	// LimitHeap lets max_memory set the Go runtime's memory limit, which is the whole program's.
	LimitHeap bool
}

// Runtime is a running bridge and broker. It holds what lasts as long as the
// process: the data folder, the ports and the config. The rest is its service.
type Runtime struct {
	// These do not change once started is closed.
	logger       hclog.Logger
	configText   string // Options.Config
	nodeID       string
	dataDir      *datadir.Dir
	metrics      *prometheus.Registry // what /metrics serves
	registerers  []prometheus.Registerer
	admin        *admin.Server
	adminAddress string
	log          *durability.Log // nil in a cluster, which opens its own
	cluster      *cluster.Node   // nil on a single node
	listeners    ports
	publisher    *inprocess.Publisher
	subscriber   *inprocess.Subscriber
	parts        parts
	startedAt    time.Time
	started      chan struct{}

	// changing is held to replace the config or the service, so that a service
	// always runs the current config. Reading either needs no lock.
	changing sync.Mutex
	config   atomic.Pointer[config.Config]
	service  atomic.Pointer[service] // nil while none runs
	reloader reloader
	// What arrived from steadySinceUnixMs on keeps its age when the clock is set. changing guards it.
	steadySinceUnixMs int64
	front             atomic.Pointer[front] // nil on a single node

	// life ends when a stop is asked for or a part fails. stopErr is set before done closes.
	life    context.Context
	end     context.CancelCauseFunc
	done    chan struct{}
	stopErr error
}

// Start recovers the stored state and returns once the local broker serves.
// Upstream sessions connect in the background. The context bounds only the start.
func Start(ctx context.Context, options Options) (*Runtime, error) {
	cfg, err := loadOptions(options)
	if err != nil {
		return nil, err
	}
	r := &Runtime{
		logger:     newLogger(cfg.Log, options),
		configText: options.Config,
		metrics:    prometheus.NewRegistry(),
		startedAt:  time.Now(),
		started:    make(chan struct{}),
		done:       make(chan struct{}),
	}
	r.registerers = []prometheus.Registerer{r.metrics}
	if options.Registerer != nil {
		r.registerers = append(r.registerers, options.Registerer)
	}
	r.config.Store(cfg)
	r.reloader.runtime = r
	r.reloader.status.Store(&api.ConfigStatus{Path: cfg.Path, Generation: 1})
	r.life, r.end = context.WithCancelCause(context.Background())
	if options.LimitHeap {
		r.parts.add(part{stop: background(r.limitHeap)})
	}

	for _, start := range []func(context.Context, *config.Config) error{
		r.holdClock, r.lockDataDir, r.exposeProcess, r.startAdmin, r.openLog, r.bindListeners, r.serve, r.startFront, r.acceptClients, r.acceptProgram, r.startReloader,
	} {
		if err := errors.Join(ctx.Err(), context.Cause(r.life)); err != nil {
			return nil, r.abandon(err)
		}
		if err := start(ctx, cfg); err != nil {
			return nil, r.abandon(err)
		}
	}
	close(r.started)
	r.logger.Info("running", "version", version.String(), "node_id", r.nodeID, "admin", r.adminAddress, "data_dir", cfg.DataDir)
	context.AfterFunc(r.life, r.stopParts)
	return r, nil
}

func (r *Runtime) abandon(cause error) error {
	r.fail(cause)
	r.stopParts()
	return r.stopErr
}

// Stop settles what is in flight, syncs the log and releases everything. It returns what Wait does.
func (r *Runtime) Stop() error {
	r.end(errStopRequested)
	return r.Wait()
}

// Wait returns when the runtime has stopped: nil after a clean Stop, or the
// fault that ended it, such as a failed fsync.
func (r *Runtime) Wait() error {
	<-r.done
	return r.stopErr
}

var errStopRequested = errors.New("a stop was requested")

// fail stops the runtime for a fault that it cannot serve through.
func (r *Runtime) fail(cause error) { r.end(cause) }

func (r *Runtime) stopParts() {
	defer close(r.done)
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	if cause := context.Cause(r.life); !errors.Is(cause, errStopRequested) {
		r.stopErr = cause
	}
	r.stopErr = r.parts.stop(ctx, r.stopErr)
	if r.phase() == api.PhaseStopping {
		r.logger.Info("stopped")
	}
}

func (r *Runtime) lockDataDir(_ context.Context, cfg *config.Config) (err error) {
	if r.dataDir, err = datadir.Lock(cfg.DataDir); err != nil {
		return err
	}
	r.parts.add(part{stop: func(context.Context) error { return r.dataDir.Release() }})
	if r.nodeID = cfg.NodeID; r.nodeID == "" {
		r.nodeID, err = r.dataDir.NodeID()
	}
	return err
}
