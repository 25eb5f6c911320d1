package upstream

import (
	"github.com/prometheus/client_golang/prometheus"

	"holdfast/internal/upstream/machine"
	"holdfast/ledger"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("holdfast_"+name, help, append([]string{"session"}, labels...), nil)
}

var (
	stateDesc         = describe("session_state", "1 for the session's present state, 0 for the others.", "state")
	filtersDesc       = describe("session_filters", "Filters of the session, by state.", "state")
	connectionsDesc   = describe("session_connections_total", "Connections made.")
	dialFailuresDesc  = describe("session_connect_failures_total", "Attempts to connect that failed.")
	lostDesc          = describe("session_lost_total", "Times the broker had lost a session that the ledger records.")
	timeoutsDesc      = describe("session_reconcile_timeouts_total", "Filter removals that found no quiet window within reconcile_timeout.")
	receivedDesc      = describe("session_received_total", "Deliveries handled.")
	replaysDesc       = describe("session_replays_total", "Replays for removed filters that were drained or parked.")
	unmatchedDesc     = describe("mqtt_router_unmatched_dropped_total", "Deliveries that matched no route and nothing in the ledger.")
	discardedDesc     = describe("session_discarded_total", "Deliveries discarded unacknowledged for want of room or of the lease.")
	repeatedDesc      = describe("session_repeated_retained_total", "Unchanged retained messages that an MQTT 3.1.1 broker sent again, and a route was spared.")
	sentBytesDesc     = describe("session_sent_bytes_total", "Bytes written to the session's sockets, with TLS, WebSocket and failed attempts.")
	receivedBytesDesc = describe("session_received_bytes_total", "Bytes read from the session's sockets, with TLS, WebSocket and failed attempts.")
	unackedDesc       = describe("session_unacknowledged_messages", "Deliveries handled, whose acknowledgement waits for ack_after.")
	waitingDesc       = describe("session_waiting_bytes", "Deliveries kept in memory until there is room for them.")
	leaseHeldDesc     = describe("lease_held", "1 while this process holds the session's lease.")
	leaseOwnerDesc    = describe("lease_owner_present", "1 while any process holds the session's lease.")
)

// Describe implements prometheus.Collector.
func (*Sessions) Describe(descriptions chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		stateDesc, filtersDesc, connectionsDesc, dialFailuresDesc, lostDesc, timeoutsDesc, receivedDesc, replaysDesc,
		unmatchedDesc, discardedDesc, repeatedDesc, unackedDesc, waitingDesc, leaseHeldDesc, leaseOwnerDesc,
		sentBytesDesc, receivedBytesDesc,
	} {
		descriptions <- desc
	}
}

// Collect implements prometheus.Collector.
func (all *Sessions) Collect(metrics chan<- prometheus.Metric) {
	for _, s := range all.list() {
		s.collect(metrics)
	}
}

func (s *session) collect(metrics chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), append([]string{s.name}, labels...)...)
	}
	s.mu.Lock()
	state, _ := s.stateLocked()
	filters, counters, conn := s.machine.Filters(), s.machine.Counters(), s.conn
	s.mu.Unlock()

	for _, each := range []string{
		machine.StateStandby, machine.StateConnecting, machine.StateReconciling, machine.StateVerifying, machine.StateFull, machine.StateTerminal,
	} {
		gauge(stateDesc, oneIf(each == state), each)
	}
	inState := map[string]int64{}
	for _, filter := range filters {
		inState[filter.State]++
	}
	for _, each := range []ledger.State{ledger.Pending, ledger.Active, ledger.Retiring, ledger.Retired} {
		gauge(filtersDesc, inState[string(each)], string(each))
	}
	for desc, value := range map[*prometheus.Desc]uint64{
		connectionsDesc: counters.Connections, dialFailuresDesc: counters.DialFailures,
		lostDesc: counters.SessionsLost, timeoutsDesc: counters.ReconcileTimeouts,
		receivedDesc: s.counts.routed.Load() + s.counts.unmatched.Load(), replaysDesc: s.counts.replays.Load(),
		unmatchedDesc: s.counts.unmatched.Load(), discardedDesc: s.counts.discarded.Load(), repeatedDesc: s.counts.repeatedRetained.Load(),
		sentBytesDesc: s.meter.Sent.Load(), receivedBytesDesc: s.meter.Received.Load(),
	} {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), s.name)
	}
	var unacked int64
	if conn != nil && conn.intake != nil {
		unacked = conn.intake.acker.unacked.Load()
	}
	gauge(unackedDesc, unacked)
	gauge(waitingDesc, s.counts.waitingBytes.Load())
	if s.keeper != nil {
		held := s.keeper.Status()
		gauge(leaseHeldDesc, oneIf(held.Held))
		gauge(leaseOwnerDesc, oneIf(held.Remaining > 0))
	}
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
