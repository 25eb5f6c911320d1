package runtime

import (
	"time"

	"holdfast/internal/api"
	"holdfast/internal/api/version"
)

// Level returns the readiness: "live", "running", "connected", "subscribed" or "full".
func (r *Runtime) Level() string { return string(reporter{r}.Level()) }

// reporter is the runtime as the admin server sees it.
type reporter struct{ runtime *Runtime }

// parts is empty while the runtime starts or stops.
func (r reporter) parts() []part {
	if !r.runtime.serving.Load() {
		return nil
	}
	return r.runtime.parts
}

func (r reporter) Level() api.Level {
	parts := r.parts()
	if parts == nil {
		return api.LevelLive
	}
	lowest := api.LevelFull
	for _, p := range parts {
		if p.level == nil {
			continue
		}
		if level := p.level(); level.Rank() < lowest.Rank() {
			lowest = level
		}
	}
	return lowest
}

func (r reporter) Status() api.Status {
	status := api.Status{
		NodeID:        r.runtime.nodeID,
		Version:       version.String(),
		Level:         r.Level(),
		UptimeSeconds: int64(time.Since(r.runtime.startedAt).Seconds()),
		Sessions:      []api.SessionStatus{},
		Routes:        []api.RouteStatus{},
		Warnings:      []string{},
	}
	for _, p := range r.parts() {
		if p.describe != nil {
			p.describe(&status)
		}
	}
	return status
}
