package config

import (
	"runtime"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

func TestAutoMemoryFollowsTheSmallerOfMachineAndCgroup(t *testing.T) {
	none := func() (uint64, error) { return 0, memlimit.ErrNoLimit }
	for _, row := range []struct {
		name            string
		machine, cgroup memlimit.Provider
		want            int64
	}{
		{"no cgroup", memlimit.Limit(1000), none, 600},
		{"a smaller cgroup", memlimit.Limit(1000), memlimit.Limit(500), 300},
		{"a larger cgroup", memlimit.Limit(1000), memlimit.Limit(1 << 62), 600},
		{"only a cgroup", none, memlimit.Limit(500), 300},
		{"neither", none, none, 0},
	} {
		if got := autoMemoryLimit(row.machine, row.cgroup); got != row.want {
			t.Errorf("%s: got %d, want %d", row.name, got, row.want)
		}
	}
}

func TestMemoryIsLimitedByDefault(t *testing.T) {
	machine, err := memlimit.FromSystem()
	if err != nil {
		t.Skipf("the memory of a machine is not known on %s: %v", runtime.GOOS, err)
	}
	if limit := Default().MemoryLimit(); limit <= 0 || uint64(limit) > machine/10*6 {
		t.Errorf("the default is %d of %d bytes", limit, machine)
	}
}
