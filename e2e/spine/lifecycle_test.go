package spine

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

// The unit restarts after any end but an exit with 2, which a Go program's own crash gives by default.
func TestACrashIsNotTakenForABadConfig(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "")
	node.Signal(syscall.SIGSEGV)
	if code := node.Wait(); code == 2 || code == 0 {
		t.Errorf("a crash exited with %d", code)
	}
	node.WriteConfig("nonsense: 1")
	node.Launch()
	if code := node.Wait(); code != 2 {
		t.Errorf("a bad config exited with %d", code)
	}
}

func TestIdleSessionsDoNotReadTheLedger(t *testing.T) {
	t.Parallel()
	const sessions = 30
	upstream := testenv.StartMosquitto(t)
	config := "sessions:\n"
	for i := range sessions {
		config += fmt.Sprintf("- {name: s%d, url: %q, client_id: c%[1]d, mode: %[3]s}\n", i, upstream.URL(), []string{"persistent", "exclusive"}[i%2])
	}
	node := rig.Start(t, config)
	node.WaitLevel(api.LevelFull)
	readCalls := func() int {
		counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", node.PID()))
		if err != nil {
			t.Skip("the system does not count a process's reads")
		}
		count, _ := strconv.Atoi(regexp.MustCompile(`syscr: (\d+)`).FindStringSubmatch(string(counters))[1])
		return count
	}
	testenv.Eventually(t, "a second with fewer reads than sessions", func() bool {
		before := readCalls()
		time.Sleep(time.Second)
		return readCalls()-before < sessions
	})
}
