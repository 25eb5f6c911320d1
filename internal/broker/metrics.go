package broker

import "github.com/prometheus/client_golang/prometheus"

type metric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*Stats) float64
}

func gauge[N int | int64](name, help string, value func(*Stats) N) metric {
	return metric{describe(name, help), prometheus.GaugeValue, func(s *Stats) float64 { return float64(value(s)) }}
}

func counter(name, help string, value func(*Stats) uint64) metric {
	return metric{describe(name, help), prometheus.CounterValue, func(s *Stats) float64 { return float64(value(s)) }}
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("holdfast_"+name, help, labels, nil)
}

var metrics = []metric{
	gauge("durable_sessions", "Sessions that outlive their connection.", func(s *Stats) int { return s.persistentSessions }),
	gauge("durable_retained_messages", "Retained messages.", func(s *Stats) int { return s.Retained }),
	gauge("durable_retained_bytes", "Size of the retained messages.", func(s *Stats) int64 { return s.retainedBytes }),
	gauge("durable_queued_messages", "QoS 1 and 2 messages in client queues, those in flight included.", func(s *Stats) int { return s.Queued }),
	gauge("durable_queued_bytes", "Size of the messages in client queues.", func(s *Stats) int64 { return s.queuedBytes }),
	gauge("durable_inflight_messages", "Deliveries to clients that have begun and are not yet acknowledged.", func(s *Stats) int { return s.inFlight }),
	gauge("broker_connected_clients", "Connected clients.", func(s *Stats) int { return s.Connected }),
	gauge("broker_sessions", "Sessions, connected or not.", func(s *Stats) int { return s.Sessions }),
	gauge("broker_subscriptions", "Subscriptions of all sessions.", func(s *Stats) int { return s.Subscriptions }),
	gauge("broker_qos0_held_messages", "QoS 0 messages that wait in memory for a slow client.", func(s *Stats) int { return s.heldQoS0 }),
	gauge("memory_waiting_clients", "Clients whose next packet, in or out, waits for memory.", func(s *Stats) int { return s.WaitingForMemory }),
	counter("memory_dropped_total", "Messages that client queues gave up for max_memory. They also count as dropped or discarded.", func(s *Stats) uint64 { return s.GaveWay }),
	{
		describe("broker_lock_cpu_seconds_total", "CPU time spent holding the broker's lock, estimated from samples. At a rate near 1, more cores would not help."),
		prometheus.CounterValue, func(s *Stats) float64 { return s.lockCPU.Seconds() },
	},
	counter("broker_connections_total", "Connections that were accepted with a CONNACK.", func(s *Stats) uint64 { return s.accepted }),
	counter("broker_sessions_expired_total", "Persistent sessions that expired.", func(s *Stats) uint64 { return s.sessionsExpired }),
	counter("broker_subscriptions_refused_total", "Filters refused for max_subscriptions, max_topic_depth, max_memory or a full log.", func(s *Stats) uint64 { return s.subscriptionsRefused }),
	counter("broker_messages_received_total", "Messages that clients published.", func(s *Stats) uint64 { return s.Received }),
	counter("broker_messages_sent_total", "Messages sent to clients, resends included.", func(s *Stats) uint64 { return s.Sent }),
	counter("broker_messages_unheard_total", "Messages that clients published and nobody was listening for.", func(s *Stats) uint64 { return s.unheard }),
	counter("broker_received_bytes_total", "Bytes of the packets received from connected clients.", func(s *Stats) uint64 { return s.bytesReceived }),
	counter("broker_sent_bytes_total", "Bytes of the packets sent to clients.", func(s *Stats) uint64 { return s.bytesSent }),
}

var (
	droppedDesc   = describe("durable_dropped_total", "Accepted messages that a stated rule kept from a client.", "reason")
	discardedDesc = describe("broker_discarded_total", "Messages lost as QoS 0 and clean sessions allow.", "reason")
	refusedDesc   = describe("broker_refused_total", "Publishes and wills that were not accepted.", "reason")
	closedDesc    = describe("broker_connections_closed_total", "Connections that ended or were refused.", "reason")
)

// Describe is part of prometheus.Collector.
func (b *Broker) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(b, out) }

// Collect is part of prometheus.Collector.
func (b *Broker) Collect(out chan<- prometheus.Metric) {
	stats := b.Stats()
	for _, m := range metrics {
		out <- prometheus.MustNewConstMetric(m.desc, m.kind, m.value(&stats))
	}
	for kind := range lossKinds {
		desc := discardedDesc
		if kind.isDrop() {
			desc = droppedDesc
		} else if kind.isRefusal() {
			desc = refusedDesc
		}
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(stats.lost[kind]), losses[kind].label)
	}
	for kind, count := range stats.closed {
		out <- prometheus.MustNewConstMetric(closedDesc, prometheus.CounterValue, float64(count), closeLabels[kind])
	}
}
