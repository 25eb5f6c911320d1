package runtime

import (
	"cmp"
	"context"
	"os"

	"holdfast/internal/api"
	"holdfast/internal/config"
)

// withLeadersPlan adds to a follower's plan what only the leader knows: the ledger and the outboxes.
func (s *survey) withLeadersPlan(ctx context.Context, own api.Plan, file string) (api.Plan, error) {
	r := s.runtime
	leader, _ := r.cluster.Leader()
	if r.service.Load() != nil {
		return own, nil
	} else if leader == "" {
		return own, api.Errorf(api.Unavailable, "the cluster has no leader, which alone can tell what sessions and routes would do; `holdfast check` needs none")
	}
	text := []byte(r.configText)
	if file != "" || len(text) == 0 {
		var err error
		if text, err = os.ReadFile(cmp.Or(file, r.config.Load().Path)); err != nil {
			return own, err
		}
	}
	plan, err := s.peers.Plan(ctx, leader, text)
	plan.Changes, plan.AddListeners, plan.RemoveListeners = own.Changes, own.AddListeners, own.RemoveListeners
	plan.Refusals = append(own.Refusals, plan.Refusals...)
	return plan, err
}

// PlanService says what the sessions and routes of another member's config file would do here.
func (s *survey) PlanService(ctx context.Context, file []byte) (api.Plan, error) {
	r, plan := s.runtime, api.NewPlan(nil)
	r.changing.Lock()
	defer r.changing.Unlock()
	service, current := r.service.Load(), r.config.Load()
	if service == nil {
		return plan, api.Errorf(api.Unavailable, "the leader has just changed; try again")
	}
	theirs, err := config.Parse(file, current.Path)
	if err != nil {
		plan.Refuse("the leader, %s, cannot load it: %v", r.nodeID, err)
		return plan, nil
	}
	next := *current
	next.Sessions, next.Routes = theirs.Sessions, theirs.Routes
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	service.parts.prepare(ctx, current, &next, &plan)
	return plan, nil
}
