package testenv

import (
	"os/exec"
	"syscall"
)

// dieWithParent covers a test binary that times out, which skips its cleanups.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}
