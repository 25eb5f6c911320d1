package archive

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"holdfast/router"
)

// BenchmarkIntoTable measures from Stamp to the committed row, with default settings.
func BenchmarkIntoTable(b *testing.B) {
	for _, topics := range []int{4, 10_000} {
		b.Run(fmt.Sprintf("topics=%d", topics), func(b *testing.B) {
			n := newNode(b)
			n.config.FlushInterval = 50 * time.Millisecond
			n.start()
			batch, payload := make([]router.Message, 0, 256), strings.Repeat("x", 256)
			b.ResetTimer()
			for i := range b.N {
				batch = append(batch, message(fmt.Sprintf("plant/%d/value", i%topics), payload))
				if len(batch) == cap(batch) || i == b.N-1 {
					n.enter(batch...)
					batch = batch[:0]
				}
			}
			n.settle()
			b.ReportMetric(float64(n.counters.inserted.Load())/b.Elapsed().Seconds(), "rows/s")
		})
	}
}
