package runtime

import (
	"context"

	"holdfast/internal/config"
)

type dispatchPart struct{}

func (r *Runtime) startDispatch(context.Context, *config.Config) error { return nil }
