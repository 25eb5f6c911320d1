package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"holdfast/internal/testenv"
)

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Output returns both streams.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Run runs a holdfast command to its end.
func (n *Node) Run(args ...string) Result {
	n.t.Helper()
	return Finish(n.t, n.Command(args...))
}

// MustRun runs a holdfast command that has to succeed, and returns what it printed.
func (n *Node) MustRun(args ...string) string {
	n.t.Helper()
	result := n.Run(args...)
	if result.Code != 0 {
		n.t.Fatalf("holdfast %s: exit %d\n%s", strings.Join(args, " "), result.Code, result.Output())
	}
	return result.Stdout
}

// ShellCommand returns a bash script that runs in the node's folder with holdfast on its PATH.
func (n *Node) ShellCommand(script string) *exec.Cmd {
	return n.inFolder(exec.Command("bash", "-e", "-o", "pipefail", "-c", script))
}

// Shell runs a script, such as a block of a runbook, to its end.
func (n *Node) Shell(script string) Result {
	n.t.Helper()
	return Finish(n.t, n.ShellCommand(script))
}

// Finish runs a command to its end, and fails the test if it does not end.
func Finish(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	limit := time.AfterFunc(testenv.Patience, func() { _ = cmd.Process.Kill() })
	_ = cmd.Wait()
	if !limit.Stop() {
		t.Fatalf("%s did not end\n%s%s", cmd, stdout.String(), stderr.String())
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// RunbookBlocks returns the ```sh blocks of a runbook that stand under the
// headings containing the given text.
func RunbookBlocks(t testing.TB, name, heading string) []string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(Root(), "runbooks", name))
	if err != nil {
		t.Fatal(err)
	}
	var blocks []string
	var fence, block string
	wanted := false
	for line := range strings.Lines(string(page)) {
		trimmed := strings.TrimSpace(line)
		switch {
		case fence == "" && strings.HasPrefix(trimmed, "```"):
			fence, block = trimmed, ""
		case fence == "" && strings.HasPrefix(line, "#"):
			wanted = strings.Contains(line, heading)
		case trimmed != "```":
			block += line
		default:
			if wanted && fence == "```sh" {
				blocks = append(blocks, block)
			}
			fence = ""
		}
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no sh block under a heading with %q", name, heading)
	}
	return blocks
}

// Contains fails the test unless the text holds every part.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("want %q in:\n%.4000s", part, text)
		}
	}
}
