package runtime

import (
	"cmp"
	"context"
	"errors"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"

	"holdfast/internal/api"
	"holdfast/internal/config"
	"holdfast/internal/config/guarantees"
)

// prepareTimeout bounds what a reload reads from the store.
const prepareTimeout = 15 * time.Second

type configError struct{ error }

func (configError) Is(target error) bool { return target == ErrConfig }
func (e configError) Unwrap() error      { return e.error }

func loadOptions(options Options) (*config.Config, error) {
	if options.ConfigFile != "" && options.Config != "" {
		return nil, configError{errors.New("both ConfigFile and Config are set; set one of them")}
	}
	return load(options.ConfigFile, options.Config)
}

// load reads the file, or if none is named, the text.
func load(file, text string) (cfg *config.Config, err error) {
	if file == "" && text != "" {
		if cfg, err = config.Parse([]byte(text), "Options.Config"); err == nil {
			cfg.Path = "" // the name is only for errors
		}
	} else {
		cfg, err = config.Load(file)
	}
	if err != nil {
		return nil, configError{err}
	}
	return cfg, nil
}

// Reload reads the config and the files that it names again, and applies them, all or nothing.
func (r *Runtime) Reload(ctx context.Context) error {
	_, err := r.reloader.Apply(ctx, "")
	return err
}

// reloader moves the runtime from one config to the next, one change at a time.
type reloader struct {
	runtime  *Runtime
	status   atomic.Pointer[api.ConfigStatus]
	failures prometheus.Counter
}

func (r *Runtime) startReloader(_ context.Context, cfg *config.Config) error {
	l := &r.reloader
	if err := l.exposeMetrics(); err != nil {
		return err
	}
	r.admin.HandleReload(l)
	guarantees.Log(r.logger, cfg)
	r.parts.add(part{
		stop: background(func(ctx context.Context) {
			select {
			case <-r.started:
				config.Watch(ctx, cfg, func() { l.applyChangedFiles(ctx) })
			case <-ctx.Done():
			}
			// Wait out a reload in progress; later ones see that the runtime is stopping.
			l.runtime.changing.Lock()
			defer l.runtime.changing.Unlock()
		}),
	})
	return nil
}

func (l *reloader) exposeMetrics() error {
	l.failures = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "holdfast_config_reload_failures_total", Help: "Reloads that left the running config alone.",
	})
	return l.runtime.expose(&l.runtime.parts, l.failures,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "holdfast_config_generation", Help: "1 at start, and 1 more for each applied reload.",
		}, func() float64 { return float64(l.status.Load().Generation) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "holdfast_config_last_reload_successful", Help: "0 while the config file differs from what runs, because its reload failed.",
		}, func() float64 {
			if l.status.Load().LastError != "" {
				return 0
			}
			return 1
		}),
	)
}

// Plan says what applying a file would do.
func (l *reloader) Plan(ctx context.Context, file string) (api.Plan, error) {
	l.runtime.changing.Lock()
	c, err := l.prepare(ctx, file)
	l.runtime.changing.Unlock()
	if f := l.runtime.front.Load(); f != nil && err == nil {
		return f.survey.withLeadersPlan(ctx, c.plan, file)
	}
	return c.plan, err
}

// Apply reloads the running config file. Any other file would be undone by a restart.
func (l *reloader) Apply(ctx context.Context, file string) (api.Reloaded, error) {
	l.runtime.changing.Lock()
	defer l.runtime.changing.Unlock()
	if running := l.runtime.config.Load().Path; isOtherFile(file, running) {
		if running == "" {
			return api.Reloaded{}, api.Errorf(api.Conflict, "the process was started without a config file; restart it to use %s", file)
		}
		return api.Reloaded{}, api.Errorf(api.Conflict,
			"the process runs %s, not %s; copy the new config over that file, or restart with --config", running, file)
	}
	c, err := l.prepare(ctx, "")
	return l.finish(c, err)
}

// isOtherFile is false for a file that this process cannot see, as from outside its container.
func isOtherFile(file, running string) bool {
	named, err := os.Stat(file)
	if err != nil {
		return false
	}
	own, err := os.Stat(running)
	return err != nil || !os.SameFile(named, own)
}

// applyChangedFiles does not count a change again that a reload by hand has applied.
func (l *reloader) applyChangedFiles(ctx context.Context) {
	l.runtime.changing.Lock()
	defer l.runtime.changing.Unlock()
	c, err := l.prepare(ctx, "")
	if err == nil && l.status.Load().LastError == "" && c.next.Fingerprint() == l.runtime.config.Load().Fingerprint() {
		return
	}
	_, _ = l.finish(c, err)
}

// change is a prepared change of config.
type change struct {
	next  *config.Config
	plan  api.Plan
	steps []func()
}

var errNotServing = api.Errorf(api.Unavailable, "Holdfast is starting or stopping; try again once it runs")

func (l *reloader) prepare(ctx context.Context, file string) (c change, err error) {
	r := l.runtime
	if r.phase() != api.PhaseServing {
		return c, errNotServing
	}
	current := r.config.Load()
	if c.next, err = load(cmp.Or(file, current.Path), r.configText); err != nil {
		return c, configError{&api.Error{Kind: api.InvalidConfig, Message: err.Error()}}
	}
	c.plan = api.NewPlan(changedSections(current, c.next))
	for _, key := range config.RestartKeys(current, c.next) {
		c.plan.Refuse("%s cannot change while Holdfast runs; restart to apply it, or put it back", key)
	}
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	c.steps = r.parts.prepare(ctx, current, c.next, &c.plan)
	if s := r.service.Load(); s != nil {
		c.steps = append(c.steps, s.parts.prepare(ctx, current, c.next, &c.plan)...)
	}
	return c, nil
}

func (l *reloader) finish(c change, err error) (api.Reloaded, error) {
	r, status := l.runtime, *l.status.Load()
	defer l.status.Store(&status)
	if err == nil && len(c.plan.Refusals) > 0 {
		err = &api.Error{Kind: api.Conflict, Message: strings.Join(c.plan.Refusals, "\n")}
	}
	if err == nil {
		err = r.moveListeners(r.config.Load(), c.next)
	}
	if errors.Is(err, errNotServing) {
		return api.Reloaded{}, err
	} else if err != nil {
		status.LastError = err.Error()
		l.failures.Inc()
		r.logger.Error("reload failed; the running config stays", "error", err)
		return api.Reloaded{}, err
	}
	r.config.Store(c.next)
	r.logger.SetLevel(hclog.LevelFromString(c.next.Log.Level))
	for _, step := range c.steps {
		step()
	}
	status.Generation, status.LastError = status.Generation+1, ""
	r.logger.Info("config reloaded", "generation", status.Generation, "changes", strings.Join(c.plan.Changes, ","))
	if len(c.plan.Changes) > 0 {
		guarantees.Log(r.logger, c.next)
	}
	return api.Reloaded{Generation: status.Generation, Plan: c.plan}, nil
}

func changedSections(current, next *config.Config) []string {
	changed := []string{}
	before, after := reflect.ValueOf(current).Elem(), reflect.ValueOf(next).Elem()
	for i := range before.NumField() {
		key, _, _ := strings.Cut(before.Type().Field(i).Tag.Get("key"), ",")
		if key != "" && !reflect.DeepEqual(before.Field(i).Interface(), after.Field(i).Interface()) {
			changed = append(changed, key)
		}
	}
	return changed
}
