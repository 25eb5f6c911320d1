package runtime

import (
	"context"

	"holdfast/internal/config"
)

type brokerPart struct{}

func (r *Runtime) startBroker(context.Context, *config.Config) error { return nil }
