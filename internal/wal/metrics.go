package wal

import (
	"github.com/prometheus/client_golang/prometheus"

	"holdfast/durability"
)

type stats = durability.Stats

type metric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(stats) float64
}

type number interface{ int | int64 | uint64 | float64 }

func gauge[N number](name, help string, value func(stats) N) metric {
	desc := prometheus.NewDesc("holdfast_"+name, help, nil, nil)
	return metric{desc, prometheus.GaugeValue, func(s stats) float64 { return float64(value(s)) }}
}

func counter[N number](name, help string, value func(stats) N) metric {
	m := gauge(name, help, value)
	m.kind = prometheus.CounterValue
	return m
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// Collector reports a log's Stats.
type Collector struct {
	log     *durability.Log
	metrics []metric
}

// NewCollector takes the log's MaxDiskBytes too, so that alerts can compare with it.
func NewCollector(log *durability.Log, maxDiskBytes int64) *Collector {
	return &Collector{log, []metric{
		gauge("durability_enabled", "Whether the log is on.", func(s stats) int { return oneIf(s.Enabled) }),
		gauge("wal_size_bytes", "Size of the segments and the checkpoint.", func(s stats) int64 { return s.SizeBytes }),
		gauge("wal_max_size_bytes", "The value of max_disk_bytes, or 0 for no limit.", func(stats) int64 { return maxDiskBytes }),
		gauge("wal_free_bytes", "Space left for messages, on the disk and under max_disk_bytes.", func(s stats) int64 { return s.FreeBytes }),
		gauge("wal_reserve_bytes", "Space held back for draining, checkpoints and compaction.", func(s stats) int64 { return s.ReserveBytes }),
		gauge("wal_full", "Whether durable messages are refused for lack of space.", func(s stats) int { return oneIf(s.Full) }),
		gauge("wal_segments", "Number of segment files.", func(s stats) int { return s.Segments }),
		gauge("wal_last_fsync_seconds", "How long the last fsync of the log took.", func(s stats) float64 { return s.LastFsync.Seconds() }),
		counter("wal_appends_total", "Records that added or changed state: messages, retained values, sessions.", func(s stats) uint64 { return s.Appends }),
		counter("wal_written_bytes_total", "Bytes appended to segments.", func(s stats) uint64 { return s.WrittenBytes }),
		counter("wal_refused_appends_total", "Messages refused because the log was full.", func(s stats) uint64 { return s.RefusedAppends }),
		counter("wal_fsyncs_total", "Fsyncs that made commits durable.", func(s stats) uint64 { return s.Fsyncs }),
		counter("wal_fsync_seconds_total", "Time spent in those fsyncs.", func(s stats) float64 { return s.FsyncTime.Seconds() }),
		counter("wal_checkpoints_total", "Checkpoints written.", func(s stats) uint64 { return s.Checkpoints }),
		counter("wal_compactions_total", "Compacted segments written.", func(s stats) uint64 { return s.Compactions }),
		counter("wal_damaged_records_total", "Unreadable stretches met in synced data.", func(s stats) uint64 { return s.DamagedRecords }),
		counter("wal_lost_messages_total", "Queue entries lost to damage.", func(s stats) uint64 { return s.LostMessages }),
		counter("wal_torn_tail_bytes_total", "Unsynced bytes cut off the log's end at start-up.", func(s stats) int64 { return s.TornBytes }),
	}}
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range c.metrics {
		out <- m.desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	s := c.log.Stats()
	for _, m := range c.metrics {
		out <- prometheus.MustNewConstMetric(m.desc, m.kind, m.value(s))
	}
}
