package api

import (
	"context"
	"fmt"
)

// Plan says what applying a config would do.
type Plan struct {
	// Changes names the sections that differ from the running config.
	Changes        []string       `json:"changes"`
	AddFilters     []FilterChange `json:"add_filters"`
	RemoveFilters  []FilterChange `json:"remove_filters"`
	AddSessions    []string       `json:"add_sessions"`
	RemoveSessions []string       `json:"remove_sessions"`
	Reconnect      []string       `json:"reconnect"`
	// A listener that changes its kind is in both lists. The clients of a removed one are disconnected.
	AddListeners    []string `json:"add_listeners"`
	RemoveListeners []string `json:"remove_listeners"`
	// Refusals each give a reason and the safe steps. With any, nothing is applied.
	Refusals []string `json:"refusals"`
}

// NewPlan returns a plan whose lists are empty, not null, in JSON.
func NewPlan(changes []string) Plan {
	return Plan{
		Changes: changes, AddFilters: []FilterChange{}, RemoveFilters: []FilterChange{},
		AddSessions: []string{}, RemoveSessions: []string{}, Reconnect: []string{}, Refusals: []string{},
		AddListeners: []string{}, RemoveListeners: []string{},
	}
}

// FilterChange is one exact filter of one session.
type FilterChange struct {
	Session string `json:"session"`
	Filter  string `json:"filter"`
}

// Refuse adds a refusal.
func (p *Plan) Refuse(format string, args ...any) {
	p.Refusals = append(p.Refusals, fmt.Sprintf(format, args...))
}

// ReloadRequest names a config file on the process's host. Empty means the running one.
type ReloadRequest struct {
	File string `json:"file"`
}

// Reloaded is the answer to a reload that was applied.
type Reloaded struct {
	Generation uint64 `json:"generation"`
	Plan
}

// Reloader plans and applies config files. It fails with InvalidConfig for an
// invalid file, and Apply with Conflict for a refused change.
type Reloader interface {
	Plan(ctx context.Context, file string) (Plan, error)
	Apply(ctx context.Context, file string) (Reloaded, error)
}
