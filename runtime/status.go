package runtime

import (
	"time"

	"holdfast/internal/api"
	"holdfast/internal/api/version"
)

// Level returns the readiness: "live", "running", "connected", "subscribed" or "full".
func (r *Runtime) Level() string { return string(reporter{r}.Level()) }

// Status is the state of a runtime. At level "live", only NodeID and Level are known.
type Status struct {
	NodeID, Level string
	// Leader is the node ID of the cluster's leader. It is empty on a single node, and with no leader.
	Leader string
	// Clients are connected to the local broker, and Queued messages wait for its clients.
	Clients, Queued int
	DeadLetters     int
	// LogFull is set while the log refuses messages for want of room.
	LogFull  bool
	Sessions []SessionStatus
	Routes   []RouteStatus
}

// SessionStatus is the state of a session on an upstream broker.
type SessionStatus struct {
	// Level is the highest that this session allows. Below "full", Reason says why, and Advice what to do.
	Name, State, Level, Reason, Advice string
}

// RouteStatus is the state of a route. Messages and Dropped count since the start.
type RouteStatus struct {
	Name              string
	Messages, Dropped uint64
	// Queued messages wait for the destination, the first of them for OldestAge so far.
	Queued    int
	OldestAge time.Duration
}

// Status returns the main facts of GET /api/v1/status.
func (r *Runtime) Status() Status {
	all := reporter{r}.Status()
	status := Status{
		NodeID: all.NodeID, Level: string(all.Level), Clients: all.Broker.Clients, Queued: all.Broker.Queued,
		DeadLetters: all.DeadLetters, LogFull: all.Durability.Full,
	}
	if all.Cluster != nil {
		status.Leader = all.Cluster.Leader
	}
	for _, s := range all.Sessions {
		status.Sessions = append(status.Sessions, SessionStatus{Name: s.Name, State: s.State, Level: string(s.Level), Reason: s.Reason, Advice: s.Advice})
	}
	for _, route := range all.Routes {
		status.Routes = append(status.Routes, RouteStatus{
			Name: route.Name, Messages: route.Messages, Dropped: route.Dropped,
			Queued: route.Queued, OldestAge: time.Duration(route.OldestAgeSeconds * float64(time.Second)),
		})
	}
	return status
}

// reporter is the runtime as the admin server sees it.
type reporter struct{ runtime *Runtime }

// service is nil while the process starts or stops, since a status would then be incomplete.
func (r reporter) service() *service {
	if r.runtime.phase() != api.PhaseServing {
		return nil
	}
	return r.runtime.service.Load()
}

// Level is the leader's, in a cluster.
func (r reporter) Level() api.Level {
	if f := r.runtime.front.Load(); f != nil && r.service() == nil && r.runtime.phase() == api.PhaseServing {
		return f.survey.level()
	}
	return r.ownLevel()
}

func (r reporter) ownLevel() api.Level {
	if s := r.service(); s != nil {
		return s.parts.level()
	}
	return api.LevelLive
}

// Status describes the whole cluster, in one.
func (r reporter) Status() api.Status {
	if f := r.runtime.front.Load(); f != nil {
		return f.survey.status()
	}
	return r.ownStatus()
}

func (r reporter) ownStatus() api.Status {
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
