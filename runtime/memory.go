package runtime

import (
	"context"
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"holdfast/internal/api"
	"holdfast/internal/api/memory"
	"holdfast/internal/broker/listener"
	"holdfast/internal/config"
)

// limitResources applies max_memory and the open-file limit to the log and the broker.
func (s *service) limitResources(cfg *config.Config) error {
	budget := s.log.Memory()
	apply := func(cfg *config.Config) {
		budget.SetLimit(cfg.MemoryLimit())
		s.broker.SetMaxSockets(listener.MaxSockets(otherSockets(cfg)))
	}
	apply(cfg)
	s.parts.add(part{
		prepare: func(_ context.Context, _, next *config.Config, _ *api.Plan) func() { return func() { apply(next) } },
		describe: func(status *api.Status) {
			status.Memory = api.MemoryStatus{LimitBytes: limitOrZero(budget), UsedBytes: budget.Used(), Full: isFull(budget)}
		},
	})
	if isFull(budget) {
		s.logger.Warn("the stored state is near or above max_memory; it is all served, but new retained topics and persistent sessions are refused",
			"used_bytes", budget.Used(), "max_memory", budget.Limit())
	}
	return s.expose(memoryCollector{budget})
}

// otherSockets is how many connections the process makes or takes besides those of clients and the admin port.
func otherSockets(cfg *config.Config) int {
	const perMember = 6
	count := len(cfg.Sessions) + len(cfg.Broker.Listeners) + len(cfg.Stores.ManagedSubscriptions.Endpoints)
	if cfg.Cluster != nil {
		count += perMember * len(cfg.Cluster.Members)
	}
	return count
}

func limitOrZero(budget *memory.Budget) int64 {
	if limit := budget.Limit(); limit != memory.Unlimited {
		return limit
	}
	return 0
}

// isFull reports whether a session of a usual size would be refused.
func isFull(budget *memory.Budget) bool { return !budget.Admits(4<<10, memory.NewPercent) }

type memoryCollector struct{ budget *memory.Budget }

var (
	memoryLimitDesc = prometheus.NewDesc("holdfast_memory_limit_bytes", "max_memory, or 0 if it is unlimited.", nil, nil)
	memoryUsedDesc  = prometheus.NewDesc("holdfast_memory_used_bytes", "What counts against max_memory.", []string{"use"}, nil)
	memoryFullDesc  = prometheus.NewDesc("holdfast_memory_full", "1 while max_memory has no room for new retained topics and persistent sessions.", nil, nil)
)

func (c memoryCollector) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, out) }

func (c memoryCollector) Collect(out chan<- prometheus.Metric) {
	full := 0.0
	if isFull(c.budget) {
		full = 1
	}
	out <- prometheus.MustNewConstMetric(memoryLimitDesc, prometheus.GaugeValue, float64(limitOrZero(c.budget)))
	out <- prometheus.MustNewConstMetric(memoryFullDesc, prometheus.GaugeValue, full)
	for use := range memory.Uses {
		out <- prometheus.MustNewConstMetric(memoryUsedDesc, prometheus.GaugeValue, float64(c.budget.Of(use)), use.String())
	}
}

// limitHeap has the collector keep garbage within the margin that max_memory allows. The limit
// gives way to what stays alive above it, such as stored data, or the collector would never rest.
func (r *Runtime) limitHeap(ctx context.Context) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	defer debug.SetMemoryLimit(math.MaxInt64)
	const restOfProcessBytes = 16 << 20
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	var recent [10]int64 // so that packets in transit, which are soon garbage, raise nothing
	var cfg *config.Config
	var budget, applied int64
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for n, starting := 0, true; ; n++ {
		if current := r.config.Load(); current != cfg {
			cfg, budget = current, min(current.MemoryLimit(), memory.Unlimited)
		}
		metrics.Read(samples)
		live := int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
		for i := range recent {
			if starting || i == n%len(recent) { // what a start loads is there to stay
				recent[i] = live
			}
		}
		starting = r.phase() == api.PhaseStarting
		limit := budget/4*5 + restOfProcessBytes
		if lasting := slices.Min(recent[:]); budget == 0 {
			limit = math.MaxInt64
		} else if lasting > budget+budget/8+restOfProcessBytes/2 {
			limit = lasting/4*5 + restOfProcessBytes
		}
		if limit != applied { // setting it stops the world
			debug.SetMemoryLimit(limit)
			applied = limit
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
	}
}
