package dispatch

import (
	"github.com/prometheus/client_golang/prometheus"

	"holdfast/internal/api"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("holdfast_"+name, help, labels, nil)
}

var (
	messagesDesc    = describe("route_messages_total", "Messages that took the route, whatever became of them.", "route")
	deliveredDesc   = describe("route_delivered_total", "Messages that reached a local subscriber, the retained store or the destination session.", "route")
	parkedDesc      = describe("route_parked_total", "Messages that became dead letters.", "route")
	rejectedDesc    = describe("route_rejected_total", "Messages refused to their source because the route's queue was full.", "route")
	excludedDesc    = describe("route_excluded_total", "Messages that matched the route's filter and its exclude.", "route")
	droppedDesc     = describe("route_dropped_total", "Messages discarded by a stated rule.", "route", "reason")
	inDoubtDesc     = describe("route_in_doubt_total", "Messages of an exactly_once route that may have been delivered twice.", "route")
	queuedDesc      = describe("route_queued_messages", "Messages in the route's queue, those in flight included.", "route")
	queuedBytesDesc = describe("route_queued_bytes", "Size of the route's queue.", "route")
	queueLimitDesc  = describe("route_max_queued_bytes", "The route's max_queued_bytes; 0 is unlimited.", "route")
	oldestDesc      = describe("route_oldest_age_seconds", "Age of the oldest message in the route's queue.", "route")
	loopsDesc       = describe("loop_dropped_total", "Messages that the loop guard stopped.", "reason")

	lettersDesc        = describe("dead_letters", "Dead letters, copies of unmatched deliveries included.")
	letterBytesDesc    = describe("dead_letter_bytes", "Size of the dead letters that count against max_bytes.")
	letterLimitDesc    = describe("dead_letter_max_bytes", "dead_letters.max_bytes; 0 is unlimited.")
	unmatchedDesc      = describe("dead_letters_unmatched", "Dead letters that are copies of unmatched deliveries.")
	unmatchedBytesDesc = describe("dead_letter_unmatched_bytes", "Size of the copies of unmatched deliveries.")
	deletedDesc        = describe("dead_letters_deleted_total", "Dead letters that an operator deleted.")
	evictedDesc        = describe("dead_letter_unmatched_evicted_total", "Copies of unmatched deliveries that gave way to max_unmatched_bytes.")
)

// Collector returns the metrics of the routes and the dead letters.
func (d *Dispatcher) Collector() prometheus.Collector { return collector{d} }

type collector struct{ dispatcher *Dispatcher }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		messagesDesc, deliveredDesc, parkedDesc, rejectedDesc, excludedDesc, droppedDesc, queuedDesc, queuedBytesDesc, queueLimitDesc, oldestDesc,
		inDoubtDesc, loopsDesc, lettersDesc, letterBytesDesc, letterLimitDesc, unmatchedDesc, unmatchedBytesDesc, evictedDesc, deletedDesc,
	} {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}
	d := c.dispatcher
	t := d.currentTable()
	for name, queue := range queuesByRoute(d.routeStatuses(t)) {
		counts := d.counts.of(name)
		counter(messagesDesc, counts.messages.Load(), name)
		counter(deliveredDesc, counts.delivered.Load(), name)
		counter(parkedDesc, counts.parked.Load(), name)
		counter(rejectedDesc, counts.rejected.Load(), name)
		counter(excludedDesc, counts.excluded.Load(), name)
		for why := notDropped + 1; why < dropKinds; why++ {
			counter(droppedDesc, counts.dropped[why].Load(), name, dropNames[why])
		}
		counter(inDoubtDesc, counts.inDoubt.Load(), name)
		gauge(queuedDesc, float64(queue.Queued), name)
		gauge(queuedBytesDesc, float64(queue.QueuedBytes), name)
		gauge(oldestDesc, queue.OldestAgeSeconds, name)
		if r := t.byName[name]; r != nil && r.lane != nil {
			gauge(queueLimitDesc, float64(r.lane.Limits().MaxBytes), name)
		}
	}
	counter(loopsDesc, d.counts.returned.Load(), dropNames[dropLoop])
	counter(loopsDesc, d.counts.overHopLimit.Load(), dropNames[dropHopLimit])

	stats := d.letters.Stats()
	gauge(lettersDesc, float64(stats.Letters+stats.Unmatched))
	gauge(letterBytesDesc, float64(stats.Bytes))
	gauge(letterLimitDesc, float64(stats.MaxBytes))
	gauge(unmatchedDesc, float64(stats.Unmatched))
	gauge(unmatchedBytesDesc, float64(stats.UnmatchedBytes))
	counter(evictedDesc, stats.Evicted)
	counter(deletedDesc, d.counts.lettersDeleted.Load())
}

// queuesByRoute adds up the queues of a route that was moved to another session, and so has two.
func queuesByRoute(statuses []api.RouteStatus) map[string]api.RouteStatus {
	queues := make(map[string]api.RouteStatus, len(statuses))
	for _, status := range statuses {
		sum := queues[status.Name]
		sum.Queued += status.Queued
		sum.QueuedBytes += status.QueuedBytes
		sum.OldestAgeSeconds = max(sum.OldestAgeSeconds, status.OldestAgeSeconds)
		queues[status.Name] = sum
	}
	return queues
}
