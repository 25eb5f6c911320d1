package bench

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"holdfast/internal/cli"
)

var (
	rounds  = flag.Int("rounds", 5, "runs of each peer, of which the median counts")
	runTime = flag.Duration("runtime", 1500*time.Millisecond, "how long each run publishes")
)

type samples struct {
	perSecond []float64
	// locked is the time under the broker's lock, as a share of the processor time.
	locked   []float64
	cpu, p99 []time.Duration
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

// compare runs the load on each peer in turn, round after round, so that a
// busy moment of the machine weighs on all alike. Ratios are the first peer's
// figure over each one's.
func compare(b *testing.B, l load, peers ...*peer) {
	measured := make([]samples, len(peers))
	for range *rounds {
		for i, p := range peers {
			measured[i].take(b, l, p)
		}
	}
	fmt.Printf("\n%s\n", b.Name())
	table := cli.NewTable(os.Stdout, "  peer", "per second", "range", "p99", "ratio", "CPU per delivery", "under the lock", "peak memory")
	for i, p := range peers {
		s := measured[i]
		p99, ratio := "-", median(measured[0].perSecond)/median(s.perSecond)
		if l.pace > 0 {
			p99, ratio = median(s.p99).Round(time.Microsecond).String(), float64(median(measured[0].p99))/float64(median(s.p99))
		}
		locked := "-"
		if len(s.locked) > 0 {
			locked = fmt.Sprintf("%.0f%%", 100*median(s.locked))
		}
		table.Row("  "+p.name, fmt.Sprintf("%.0f", median(s.perSecond)), fmt.Sprintf("%.0f-%.0f", slices.Min(s.perSecond), slices.Max(s.perSecond)),
			p99, fmt.Sprintf("%.2f", ratio), median(s.cpu).String(), locked, cli.Bytes(int64(memoryKiB(b, p.pid, "VmHWM"))<<10))
	}
	_ = table.Flush()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(measured[0].perSecond), "deliveries/s")
}

func (s *samples) take(b *testing.B, l load, p *peer) {
	var lockedBefore time.Duration
	if p.lockCPU != nil {
		lockedBefore = p.lockCPU()
	}
	drive := p.instead
	if drive == nil {
		drive = func(l load, duration time.Duration) (outcome, error) { return l.drive(p, duration) }
	}
	cpuBefore := p.cpuTime(b)
	result, err := drive(l, *runTime)
	if err != nil {
		b.Fatalf("%s: %v", p.name, err)
	}
	if p.settle != nil {
		began := time.Now()
		p.settle()
		result.elapsed += time.Since(began)
	}
	s.perSecond = append(s.perSecond, float64(result.deliveries)/result.elapsed.Seconds())
	cpu := p.cpuTime(b) - cpuBefore
	s.cpu = append(s.cpu, cpu/time.Duration(result.deliveries))
	if p.lockCPU != nil && cpu > 0 {
		s.locked = append(s.locked, float64(p.lockCPU()-lockedBefore)/float64(cpu))
	}
	s.p99 = append(s.p99, result.p99)
}
