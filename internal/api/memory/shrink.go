package memory

import "maps"

// Delete deletes a key, and returns the map to use from then on. A map never gives memory back, so one that
// has fallen to a quarter of its most is copied. The caller keeps most for it, starting at 0.
func Delete[K comparable, V any](m map[K]V, key K, most *int32) map[K]V {
	const fewEntries = 16
	*most = max(*most, int32(len(m)))
	if delete(m, key); *most < fewEntries || int32(len(m)) > *most/4 {
		return m
	}
	smaller := make(map[K]V, len(m))
	maps.Copy(smaller, m)
	*most = 0
	return smaller
}
