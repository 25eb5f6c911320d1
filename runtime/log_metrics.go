package runtime

import (
	"github.com/prometheus/client_golang/prometheus"

	"holdfast/durability"
)

type logMetric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(durability.Stats) float64
}

type number interface{ int | int64 | uint64 | float64 }

func logGauge[N number](name, help string, value func(durability.Stats) N) logMetric {
	desc := prometheus.NewDesc("holdfast_"+name, help, nil, nil)
	return logMetric{desc, prometheus.GaugeValue, func(s durability.Stats) float64 { return float64(value(s)) }}
}

func logCounter[N number](name, help string, value func(durability.Stats) N) logMetric {
	m := logGauge(name, help, value)
	m.kind = prometheus.CounterValue
	return m
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// logCollector reports a log's Stats.
type logCollector struct {
	log     *durability.Log
	metrics []logMetric
}

// newLogCollector takes the log's MaxDiskBytes too, so that alerts can compare with it.
func newLogCollector(log *durability.Log, maxDiskBytes int64) *logCollector {
	return &logCollector{log, []logMetric{
		logGauge("durability_enabled", "Whether the log is on.", func(s durability.Stats) int { return oneIf(s.Enabled) }),
		logGauge("wal_size_bytes", "Size of the segments and the checkpoint.", func(s durability.Stats) int64 { return s.SizeBytes }),
		logGauge("wal_max_size_bytes", "The value of max_disk_bytes, or 0 for no limit.", func(durability.Stats) int64 { return maxDiskBytes }),
		logGauge("wal_free_bytes", "Space left for messages, on the disk and under max_disk_bytes.", func(s durability.Stats) int64 { return s.FreeBytes }),
		logGauge("wal_reserve_bytes", "Space held back for draining, checkpoints and compaction.", func(s durability.Stats) int64 { return s.ReserveBytes }),
		logGauge("wal_full", "Whether durable messages are refused for lack of space.", func(s durability.Stats) int { return oneIf(s.Full) }),
		logGauge("wal_segments", "Number of segment files.", func(s durability.Stats) int { return s.Segments }),
		logGauge("wal_last_fsync_seconds", "How long the last fsync of the log took.", func(s durability.Stats) float64 { return s.LastFsync.Seconds() }),
		logCounter("wal_appends_total", "Records that added or changed state: messages, retained values, sessions.", func(s durability.Stats) uint64 { return s.Appends }),
		logCounter("wal_written_bytes_total", "Bytes appended to segments.", func(s durability.Stats) uint64 { return s.WrittenBytes }),
		logCounter("wal_refused_appends_total", "Messages refused because the log was full.", func(s durability.Stats) uint64 { return s.RefusedAppends }),
		logCounter("wal_fsyncs_total", "Fsyncs that made commits durable.", func(s durability.Stats) uint64 { return s.Fsyncs }),
		logCounter("wal_fsync_seconds_total", "Time spent in those fsyncs.", func(s durability.Stats) float64 { return s.FsyncTime.Seconds() }),
		logCounter("wal_checkpoints_total", "Checkpoints written.", func(s durability.Stats) uint64 { return s.Checkpoints }),
		logCounter("wal_compactions_total", "Compacted segments written.", func(s durability.Stats) uint64 { return s.Compactions }),
		logCounter("wal_damaged_records_total", "Unreadable stretches met in synced data.", func(s durability.Stats) uint64 { return s.DamagedRecords }),
		logCounter("wal_lost_messages_total", "Queue entries lost to damage.", func(s durability.Stats) uint64 { return s.LostMessages }),
		logCounter("wal_torn_tail_bytes_total", "Unsynced bytes cut off the log's end at start-up.", func(s durability.Stats) int64 { return s.TornBytes }),
	}}
}

// Describe implements prometheus.Collector.
func (c *logCollector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range c.metrics {
		out <- m.desc
	}
}

// Collect implements prometheus.Collector.
func (c *logCollector) Collect(out chan<- prometheus.Metric) {
	s := c.log.Stats()
	for _, m := range c.metrics {
		out <- prometheus.MustNewConstMetric(m.desc, m.kind, m.value(s))
	}
}
