package rig

import (
	"os/exec"
	"strconv"
	"strings"

	"holdfast/internal/testenv"
)

// StallWrites holds up the node's writes to files, and not to sockets, until resume is called.
func (n *Node) StallWrites() (resume func()) {
	var output testenv.Output
	tracer := testenv.Start(n.t, exec.Command(testenv.Program(n.t, "strace"), "-f", "-o", "/dev/null", "-p", strconv.Itoa(n.PID()),
		"-e", "trace=pwrite64,pwritev", "-e", "inject=pwrite64,pwritev:delay_enter=100s"), &output)
	testenv.Eventually(n.t, "strace to attach", func() bool { return strings.Contains(output.String(), "attach") })
	if !strings.Contains(output.String(), "attached") {
		n.t.Skipf("this user may not trace a process: %s", output.String())
	}
	return tracer.Kill
}
