package runtime

import (
	"time"

	"holdfast/internal/admin"
	"holdfast/internal/version"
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

func (r reporter) Level() admin.Level {
	parts := r.parts()
	if parts == nil {
		return admin.LevelLive
	}
	lowest := admin.LevelFull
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

func (r reporter) Status() admin.Status {
	status := admin.Status{
		NodeID:        r.runtime.nodeID,
		Version:       version.String(),
		Level:         r.Level(),
		UptimeSeconds: int64(time.Since(r.runtime.startedAt).Seconds()),
		Sessions:      []admin.SessionStatus{},
		Routes:        []admin.RouteStatus{},
		Warnings:      []string{},
	}
	for _, p := range r.parts() {
		if p.describe != nil {
			p.describe(&status)
		}
	}
	return status
}
