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

// service is nil while the process starts or stops, since a status would then be incomplete.
func (r reporter) service() *service {
	if r.runtime.phase() != api.PhaseServing {
		return nil
	}
	return r.runtime.service.Load()
}

func (r reporter) Level() api.Level {
	if s := r.service(); s != nil {
		return s.parts.level()
	}
	return api.LevelLive
}

func (r reporter) Status() api.Status {
	s := r.service()
	status := api.Status{ProcessStatus: api.ProcessStatus{
		NodeID:        r.runtime.nodeID,
		Version:       version.String(),
		Level:         api.LevelLive,
		Phase:         r.runtime.phase(),
		UptimeSeconds: int64(time.Since(r.runtime.startedAt).Seconds()),
		Config:        *r.runtime.reloader.status.Load(),
	}}
	if status.Phase == api.PhaseStarting {
		return status
	}
	if s != nil {
		status.Level = s.parts.level()
		status.ServiceStatus = api.ServiceStatus{Sessions: []api.SessionStatus{}, Routes: []api.RouteStatus{}, Warnings: []string{}}
		s.parts.describe(&status)
	}
	r.runtime.parts.describe(&status)
	return status
}

func (r *Runtime) phase() api.Phase {
	select {
	case <-r.started:
	default:
		return api.PhaseStarting
	}
	if r.life.Err() != nil {
		return api.PhaseStopping
	}
	return api.PhaseServing
}
