package store

import (
	"path/filepath"
	"testing"
)

// The time of a call is also how long the file is locked, and so how likely a
// freeze is to catch a process with the lock.
func BenchmarkBolt(b *testing.B) {
	s := open(b, File(filepath.Join(b.TempDir(), "ledger.db")))
	put(b, s, "lease", "held")
	b.Run("get", func(b *testing.B) {
		for b.Loop() {
			wantValue(b, s, "lease", "held")
		}
	})
	b.Run("swap", func(b *testing.B) {
		for b.Loop() {
			put(b, s, "lease", "held")
		}
	})
}
