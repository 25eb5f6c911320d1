package runtime

import (
	"context"

	"holdfast/internal/config"
)

type archivePart struct{}

func (r *Runtime) startArchive(context.Context, *config.Config) error { return nil }
