package store

import "github.com/prometheus/client_golang/prometheus"

var (
	failuresDesc = prometheus.NewDesc("holdfast_store_errors_total", "Reads and writes of the ledger store that failed.", nil, nil)
	failingDesc  = prometheus.NewDesc("holdfast_store_failing", "1 if the latest use of the ledger store failed.", nil, nil)
)

// Describe implements prometheus.Collector.
func (s *Store) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(s, out) }

// Collect implements prometheus.Collector.
func (s *Store) Collect(out chan<- prometheus.Metric) {
	failing := 0.0
	if s.failing.Load() {
		failing = 1
	}
	out <- prometheus.MustNewConstMetric(failuresDesc, prometheus.CounterValue, float64(s.failures.Load()))
	out <- prometheus.MustNewConstMetric(failingDesc, prometheus.GaugeValue, failing)
}
