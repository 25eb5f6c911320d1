package runtime

import (
	"context"
	"errors"
	"slices"
	"sync"

	"holdfast/internal/api"
	"holdfast/internal/config"
)

// part is how the runtime drives something that it has started. Any field may be nil.
type part struct {
	// describe fills in the part's share of the status.
	describe func(*api.Status)
	// level is the highest readiness that the part allows. It must not block.
	level func() api.Level
	// prepare does all that can fail in moving to the next config, and changes
	// nothing: it also serves `plan`. Its apply, which may be nil, cannot fail,
	// and is called only if no part has refused.
	prepare func(ctx context.Context, current, next *config.Config, plan *api.Plan) (apply func())
	// stop settles what is in flight while ctx lasts. Parts stop in the reverse of their start.
	stop func(ctx context.Context) error
}

// parts are in the order of their start.
type parts []part

func (ps *parts) add(p part) { *ps = append(*ps, p) }

func (ps parts) describe(status *api.Status) {
	for _, p := range ps {
		if p.describe != nil {
			p.describe(status)
		}
	}
}

func (ps parts) level() api.Level {
	lowest := api.LevelFull
	for _, p := range ps {
		if p.level == nil {
			continue
		}
		if level := p.level(); level.Rank() < lowest.Rank() {
			lowest = level
		}
	}
	return lowest
}

func (ps parts) prepare(ctx context.Context, current, next *config.Config, plan *api.Plan) (steps []func()) {
	for _, p := range ps {
		if p.prepare == nil {
			continue
		}
		if step := p.prepare(ctx, current, next, plan); step != nil {
			steps = append(steps, step)
		}
	}
	return steps
}

// stop adds each new error to the cause, which may be nil.
func (ps parts) stop(ctx context.Context, cause error) error {
	for _, p := range slices.Backward(ps) {
		if p.stop == nil {
			continue
		}
		if err := p.stop(ctx); err != nil && !errors.Is(cause, err) {
			cause = errors.Join(cause, err)
		}
	}
	return cause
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
