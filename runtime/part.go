package runtime

import (
	"context"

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

func (r *Runtime) add(p part) { r.parts = append(r.parts, p) }
