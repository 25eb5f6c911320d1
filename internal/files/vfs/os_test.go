package vfs

import "testing"

func TestAReserveGrowsAndShrinks(t *testing.T) {
	const slackBytes = 64 << 10
	dir := OS(t.TempDir())
	for step, bytes := range []int64{2 << 20, 4 << 20, 1 << 20, 0} {
		if err := dir.Reserve("reserve", bytes); err != nil {
			t.Fatal(err)
		}
		got := dir.Reserved("reserve")
		if step == 0 && got < slackBytes {
			t.Skip("this file system compresses, or counts blocks late")
		}
		if got < bytes || got > bytes+slackBytes {
			t.Fatalf("it holds %d bytes, want %d", got, bytes)
		}
	}
}
