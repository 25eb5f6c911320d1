package runtime

import (
	"context"
	"io"
	"log/slog"
	"os"

	"github.com/hashicorp/go-hclog"

	"holdfast/internal/config"
)

func newLogger(settings config.Log, options Options) hclog.Logger {
	own := &hclog.LoggerOptions{
		Name:       "holdfast",
		Output:     options.LogOutput,
		Level:      hclog.LevelFromString(settings.Level),
		JSONFormat: settings.Format == "json",
	}
	if options.Logger != nil {
		own.Output = io.Discard
		logger := hclog.NewInterceptLogger(own)
		logger.RegisterSink(&slogSink{from: logger, to: options.Logger})
		return logger
	}
	if own.Output == nil {
		own.Output = os.Stderr
	}
	return hclog.New(own)
}

// slogSink passes on the lines that log.level lets through.
type slogSink struct {
	from hclog.Logger
	to   *slog.Logger
}

func (s *slogSink) Accept(name string, level hclog.Level, message string, pairs ...any) {
	if level >= s.from.GetLevel() {
		step := slog.LevelWarn - slog.LevelInfo
		s.to.Log(context.Background(), slog.Level(level-hclog.Info)*step, message, append([]any{"logger", name}, pairs...)...)
	}
}
