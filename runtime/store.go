package runtime

import (
	"context"

	"holdfast/internal/config"
)

type storePart struct{}

func (r *Runtime) startStore(context.Context, *config.Config) error { return nil }
