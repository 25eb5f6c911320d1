package durability

import (
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/durability/internal/segment"
	"holdfast/internal/files/vfs"
	"holdfast/router"
)

func expectRefusalThenRepair(t *testing.T, options Options, path string) {
	t.Helper()
	if _, err := Open(options); !errors.As(err, new(*DamageError)) || !strings.Contains(err.Error(), path) {
		t.Fatalf("got %v, want damage in %s", err, path)
	}
	equal(t, "damaged file", must(Verify(options.Dir)).Damage[0].File, path)
	must(Dump(io.Discard, options.Dir))
	must(Repair(options))
	equal(t, "damage after the repair", must(Verify(options.Dir)).Damage, nil)
	openLog(t, options)
}

func TestALostNewestSegmentIsDamage(t *testing.T) {
	t.Parallel()
	for _, maxSegmentBytes := range []int64{300, 1 << 20} { // one of several, and the only one
		l := openLog(t, Options{Dir: t.TempDir(), MaxSegmentBytes: maxSegmentBytes})
		fillSynced(l, 0, 10)
		check(l.Close())
		path := slices.Max(must(filepath.Glob(filepath.Join(l.options.Dir, "*.wal"))))
		check(os.Remove(path))
		expectRefusalThenRepair(t, l.options, path)
	}
}

func TestAJSONLineThatWasTakenOutIsDamage(t *testing.T) {
	t.Parallel()
	l := openLog(t, Options{Dir: t.TempDir(), Codec: CodecJSON})
	must(publish(l, &router.Message{Topic: "t", Payload: []byte("unwanted"), Retain: true}))
	check(l.Close())
	path := filepath.Join(l.options.Dir, segment.Name(1))
	lines := slices.Collect(strings.Lines(string(must(os.ReadFile(path)))))
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, "unwanted") })
	check(os.WriteFile(path, []byte(strings.Join(lines, "")), 0o600))
	expectRefusalThenRepair(t, l.options, path)
}

func TestACheckpointAtAnyMomentOfACopyLeavesItWhole(t *testing.T) {
	t.Parallel()
	l, _, err := open(vfs.OS(t.TempDir()), must(Options{Dir: "unused"}.withDefaults()), 0)
	check(err)
	defer func() { check(l.Close()) }()
	for moment := range 6 {
		calls := 0
		pinned := must(vfs.Pin(l.dir.(vfs.OS), segment.CheckpointName, func(name string) bool {
			if calls++; calls == 1+moment/2 {
				fillSynced(l, 0, 1)
				must2(l.checkpoint())
			}
			return segment.IsLogFile(name)
		}))
		equal(t, "damage", must(recoverLog(pinned, Options{}, math.MaxInt64)).report.Damage, nil)
		pinned.Close()
	}
}
