package limits_test

import (
	"fmt"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/admin"
	"holdfast/internal/api"
)

// BenchmarkBounded runs three loads that each once took the whole machine together under max_memory,
// and then the requests that once held everyone up. Each runs at its full size and at a tenth, and
// reports the process's peak memory and a bystander's worst wait. Use -benchtime 1x.
func BenchmarkBounded(b *testing.B) {
	for _, divisor := range []int{10, 1} {
		states := 100_000 / divisor
		withStates := func(b *testing.B) *rig.Node {
			node := rig.Start(b, "")
			retainStates(b, node, states)
			return node
		}
		size := fmt.Sprintf("/size=%d%%", 100/divisor)
		b.Run("memory"+size, func(b *testing.B) {
			node := rig.Start(b, "max_memory: 128MiB\nbroker: {max_retained_bytes: 8MiB}")
			measure(b, node, memoryCases(b, node, divisor))
			expectBounded(b, node, 128)
		})
		for _, filters := range []int{4, 10} {
			b.Run(fmt.Sprintf("overlapping_filters=%d%s", filters, size), func(b *testing.B) {
				node := withStates(b)
				measure(b, node, func() { expectStates(b, node, "s", persistent, filters*states, overlapping[:filters]...) })
			})
		}
		b.Run("filters_matching_nothing"+size, func(b *testing.B) {
			node := withStates(b)
			measure(b, node, func() { expectStates(b, node, "s", persistent, 0, alarmFilters(200)...) })
		})
		b.Run("retained_listing"+size, func(b *testing.B) {
			node := withStates(b)
			measure(b, node, func() { get[api.RetainedList](b, node, "/api/v1/retained?filter=%23") })
		})
		b.Run("many_filters"+size, func(b *testing.B) {
			node := rig.Start(b, "")
			measure(b, node, func() {
				expectStates(b, node, "s", persistent, 0, alarmFilters(200_000/divisor)...)
				connect(b, node, "s", clean)
				node.Await("the filters to go", func() bool { return node.Status().Broker.Subscriptions == 1 })
			})
		})
		b.Run("dead_letters"+size, func(b *testing.B) {
			node := rig.New(b, "")
			parkLetters(b, node, 1_000_000/divisor)
			node.Start()
			measure(b, node, func() { get[api.LetterPage](b, node, "/api/v1/dead-letters?reason=too_large") })
		})
	}
}

func get[T any](t testing.TB, node *rig.Node, path string) {
	if _, err := admin.Get[T](t.Context(), node.Admin(), path); err != nil {
		t.Fatal(err)
	}
}

func measure(b *testing.B, node *rig.Node, load func()) {
	stop := watch(b, node)
	b.ResetTimer()
	load()
	b.StopTimer()
	b.ReportMetric(float64(stop())/float64(time.Millisecond), "worst-wait-ms")
	b.ReportMetric(peakMiB(b, node), "peak-MiB")
}
