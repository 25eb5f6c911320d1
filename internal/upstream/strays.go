package upstream

import (
	"context"
	"fmt"

	"holdfast/internal/config"
	"holdfast/ledger"
)

// StrayWarnings describes each ledger record with live filters that the config does not mention.
func StrayWarnings(ctx context.Context, c *config.Config, store ledger.Store) (warnings []string, err error) {
	const namedFilters = 10
	records, err := ledger.New(store).List(ctx)
	configured := map[ledger.Identity]bool{}
	for _, session := range c.Sessions {
		if session.Mode != config.Ephemeral {
			configured[identityOf(session)] = true
		}
	}
	for _, record := range records {
		live := record.Live()
		if configured[record.Identity] || len(live) == 0 {
			continue
		}
		filters := fmt.Sprintf("%q", live[:min(len(live), namedFilters)])
		if len(live) > namedFilters {
			filters += fmt.Sprintf(" and %d more", len(live)-namedFilters)
		}
		warnings = append(warnings, fmt.Sprintf("The ledger has live filters %s for %s, which no session in the config mentions (last known as %q). "+
			"Unless another host runs it, the broker keeps queueing for it. If only the broker's address changed, run `holdfast ledger move`; "+
			"otherwise put it back and run `holdfast session retire`. See runbooks/ledger-store.md.", filters, record.Identity, record.Session))
	}
	return warnings, err
}
