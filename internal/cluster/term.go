package cluster

import "context"

// WhileLeads returns a context that ends when this node no longer takes that one for the leader.
// A leader that froze or was cut off closes nothing, so streams to it have to end with this.
func (n *Node) WhileLeads(ctx context.Context, nodeID string) (context.Context, context.CancelFunc) {
	term, end := context.WithCancel(ctx)
	go func() {
		defer end()
		for leader, changed := n.Leader(); leader == nodeID; leader, changed = n.Leader() {
			select {
			case <-changed:
			case <-term.Done():
				return
			}
		}
	}()
	return term, end
}
