// Package runtime builds Holdfast from a config file and runs it. It is what
// `holdfast run` calls, and the way to embed Holdfast in another program.
package runtime

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"holdfast/internal/admin"
	"holdfast/internal/api/version"
	"holdfast/internal/config"
	"holdfast/internal/files/datadir"
)

// stopTimeout bounds how long a stop waits for peers to settle what is in flight.
const stopTimeout = 10 * time.Second

// ErrConfig matches, with errors.Is, an error that says the config is invalid.
var ErrConfig = errors.New("invalid config")

// Options say what to run.
type Options struct {
	// ConfigFile is a YAML or JSON file, which is watched for changes. Empty runs the defaults.
	ConfigFile string
	// LogOutput receives the process's log. The default is standard error.
	LogOutput io.Writer
}

// Runtime is a running bridge and broker.
type Runtime struct {
	config    atomic.Pointer[config.Config]
	logger    hclog.Logger
	nodeID    string
	dataDir   *datadir.Dir
	metrics   *prometheus.Registry
	admin     *admin.Server
	startedAt time.Time

	adminAddress string
	reloader     reloader

	// parts is complete, and safe to read, once serving is set.
	parts   []part
	serving atomic.Bool
	started chan struct{}

	// life ends when a stop is asked for or a part fails; done closes when all has stopped.
	life    context.Context
	end     context.CancelCauseFunc
	done    chan struct{}
	stopErr error

	logPart
	storePart
	archivePart
	dispatchPart
	brokerPart
}

// Start recovers the stored state and returns once the local broker serves.
// Upstream sessions connect in the background. The context bounds only the start.
func Start(ctx context.Context, options Options) (*Runtime, error) {
	cfg, err := load(options.ConfigFile)
	if err != nil {
		return nil, err
	}
	r := &Runtime{
		logger:    newLogger(cfg.Log, options.LogOutput),
		metrics:   prometheus.NewRegistry(),
		startedAt: time.Now(),
		started:   make(chan struct{}),
		done:      make(chan struct{}),
	}
	r.config.Store(cfg)
	r.life, r.end = context.WithCancelCause(context.Background())

	for _, start := range []func(context.Context, *config.Config) error{
		r.lockDataDir, r.startAdmin,
		r.startLog, r.startStore, r.startArchive, r.startDispatch, r.startBroker, r.startSessions,
		r.startReloader,
	} {
		if err := errors.Join(ctx.Err(), context.Cause(r.life)); err != nil {
			return nil, r.abandon(err)
		}
		if err := start(ctx, cfg); err != nil {
			return nil, r.abandon(err)
		}
	}
	r.serving.Store(true)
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
	wasServing := r.serving.Swap(false)
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	if cause := context.Cause(r.life); !errors.Is(cause, errStopRequested) {
		r.stopErr = cause
	}
	for _, p := range slices.Backward(r.parts) {
		if p.stop == nil {
			continue
		}
		if err := p.stop(ctx); err != nil && !errors.Is(r.stopErr, err) {
			r.stopErr = errors.Join(r.stopErr, err)
		}
	}
	if wasServing {
		r.logger.Info("stopped")
	}
}

// background runs work until the returned function, which suits part.stop, cancels it and waits.
func background(work func(context.Context)) (stop func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func(context.Context) error {
		cancel()
		running.Wait()
		return nil
	}
}

func (r *Runtime) lockDataDir(_ context.Context, cfg *config.Config) (err error) {
	if r.dataDir, err = datadir.Lock(cfg.DataDir); err != nil {
		return err
	}
	r.add(part{stop: func(context.Context) error { return r.dataDir.Release() }})
	if r.nodeID = cfg.NodeID; r.nodeID == "" {
		r.nodeID, err = r.dataDir.NodeID()
	}
	return err
}

func newLogger(settings config.Log, output io.Writer) hclog.Logger {
	if output == nil {
		output = os.Stderr
	}
	return hclog.New(&hclog.LoggerOptions{
		Name:       "holdfast",
		Output:     output,
		Level:      hclog.LevelFromString(settings.Level),
		JSONFormat: settings.Format == "json",
	})
}
