package runtime

import (
	"context"

	"holdfast/internal/config"
)

type sessionsPart struct{}

func (r *Runtime) startSessions(context.Context, *config.Config) error { return nil }
