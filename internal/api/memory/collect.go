package memory

import (
	"runtime"
	"runtime/metrics"
)

// AwaitCollection comes, without any lock, before bytes that have been charged are allocated. Packets of
// many megabytes turn into garbage faster than the collector finds it, so near the limit they wait for it.
func (b *Budget) AwaitCollection(bytes int64) {
	const leastBytes = 4 << 20
	if bytes < leastBytes || b.Used() < b.Limit()/2 {
		return
	}
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	if metrics.Read(heap); int64(heap[0].Value.Uint64())+bytes > b.Share(125) {
		runtime.GC()
	}
}
