package runtime

import (
	"context"

	"holdfast/internal/config"
)

type reloader struct{}

func load(string) (*config.Config, error) { return config.Default(), nil }

func (r *Runtime) startReloader(context.Context, *config.Config) error { return nil }
