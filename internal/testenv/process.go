package testenv

import (
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Output collects what a process prints. It is safe for concurrent use.
type Output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// ShowOnFailure logs the end of the output if the test fails.
func (o *Output) ShowOnFailure(t testing.TB, name string) {
	const shownBytes = 6000
	t.Cleanup(func() {
		if text := o.String(); t.Failed() {
			t.Logf("output of %s:\n%s", name, text[max(0, len(text)-shownBytes):])
		}
	})
}

// Process is a child process that is killed when its test ends.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs the command in the background, with both its streams going to output.
func Start(t testing.TB, cmd *exec.Cmd, output *Output) *Process {
	t.Helper()
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = output, output, time.Second
	dieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait()
	}()
	t.Cleanup(p.Kill)
	return p
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL and waits for the process to end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait returns the exit code once the process has ended.
func (p *Process) Wait() int {
	p.t.Helper()
	Eventually(p.t, p.cmd.Path+" to exit", p.Exited)
	return p.cmd.ProcessState.ExitCode()
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Await waits for a condition, and fails at once if the process ends first.
func (p *Process) Await(what string, holds func() bool) {
	p.t.Helper()
	p.AwaitWithin(Patience, what, holds)
}

// AwaitWithin is Await for something that may need longer than Patience.
func (p *Process) AwaitWithin(patience time.Duration, what string, holds func() bool) {
	p.t.Helper()
	eventuallyWithin(p.t, patience, what, func() bool {
		p.t.Helper()
		if p.Exited() {
			p.t.Fatalf("%s ended (%s) while waiting for %s", p.cmd.Path, p.cmd.ProcessState, what)
		}
		return holds()
	})
}
