package upstream

import (
	"testing"

	"holdfast/internal/upstream/link"
)

// Whenever an outage behind a load balancer ends, the search settles on exactly what the broker refuses.
func TestFeatureSearchBlamesNoSettingForAnOutage(t *testing.T) {
	const used = bridgeFlag | retainFlag | willQoS | stateMessages
	for _, refused := range []features{0, bridgeFlag, retainFlag, bridgeFlag | retainFlag, stateMessages, bridgeFlag | stateMessages} {
		for outage := range 20 {
			var search featureSearch
			for attempt := 0; ; attempt++ {
				omitted := search.next(used)
				sent := used &^ omitted
				if omitted.has(stateMessages) {
					sent &^= retainFlag
				}
				if attempt > outage+20 {
					t.Fatalf("refusing %b, after an outage of %d: no connection", refused, outage)
				} else if attempt < outage || sent.has(refused) {
					search.failed(used, &link.HandshakeError{})
				} else if !search.connected(used) {
					break
				}
			}
			if got := search.next(used); got != refused {
				t.Errorf("refusing %b, after an outage of %d: went without %b", refused, outage, got)
			}
		}
	}
}
