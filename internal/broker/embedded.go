package broker

import (
	"holdfast/internal/config"
)

// programUser is the user of an embedding program's sessions. It is under no ACL, so no other client may take the name.
const programUser = "$embedded"

func (c *conn) inProcess() bool { return c.endpoint.Address == config.InProcess }

// dropOtherFilters leaves an embedded subscription with the one filter that its program now names.
func (s *session) dropOtherFilters(batch *Batch, kept string) {
	for filter := range s.subscriptions {
		if filter != kept {
			s.unsubscribe(batch, filter)
		}
	}
}
