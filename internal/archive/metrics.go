package archive

import (
	"os"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

type counters struct {
	inserted, deleted, expired, excluded, dropped, commits, failures atomic.Uint64
}

type sample struct {
	Status
	*counters
	enabled, fileBytes float64
}

type metric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(sample) float64
}

func gauge(name, help string, value func(sample) float64) metric {
	return metric{prometheus.NewDesc("holdfast_archive_"+name, help, nil, nil), prometheus.GaugeValue, value}
}

func counter(name, help string, value func(sample) uint64) metric {
	m := gauge(name, help, func(s sample) float64 { return float64(value(s)) })
	m.kind = prometheus.CounterValue
	return m
}

var metrics = []metric{
	gauge("enabled", "Whether the archive is on.", func(s sample) float64 { return s.enabled }),
	gauge("lag_messages", "Messages that wait in the log for the database.", func(s sample) float64 { return float64(s.LagMessages) }),
	gauge("lag_bytes", "Bytes that wait in the log for the database.", func(s sample) float64 { return float64(s.LagBytes) }),
	gauge("lag_seconds", "Age of the oldest message that waits for the database.", func(s sample) float64 { return s.Lag.Seconds() }),
	gauge("size_bytes", "Size of the database file and its write-ahead file.", func(s sample) float64 { return s.fileBytes }),
	counter("rows_inserted_total", "Rows written.", func(s sample) uint64 { return s.inserted.Load() }),
	counter("rows_deleted_total", "Rows deleted by an empty retained publish.", func(s sample) uint64 { return s.deleted.Load() }),
	counter("rows_expired_total", "Rows deleted by retention_days.", func(s sample) uint64 { return s.expired.Load() }),
	counter("excluded_total", "Messages that exclude_topics kept out.", func(s sample) uint64 { return s.excluded.Load() }),
	counter("dropped_total", "Messages not archived because durability is off and the backlog in memory was full.", func(s sample) uint64 { return s.dropped.Load() }),
	counter("commits_total", "Batches committed to the database.", func(s sample) uint64 { return s.commits.Load() }),
	counter("errors_total", "Attempts to write the database that failed and will be repeated.", func(s sample) uint64 { return s.failures.Load() }),
}

type collector struct{ archive *Archive }

// NewCollector returns the archive's metrics. For a nil archive they are all 0.
func NewCollector(a *Archive) prometheus.Collector { return collector{a} }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range metrics {
		out <- m.desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	now := sample{counters: &counters{}}
	if a := c.archive; a != nil {
		now = sample{Status: a.Status(), counters: &a.counters, enabled: 1, fileBytes: float64(fileBytes(a.path))}
	}
	for _, m := range metrics {
		out <- prometheus.MustNewConstMetric(m.desc, m.kind, m.value(now))
	}
}

func fileBytes(path string) (total int64) {
	for _, name := range []string{path, path + "-wal"} {
		if info, err := os.Stat(name); err == nil {
			total += info.Size()
		}
	}
	return total
}
