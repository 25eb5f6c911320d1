// Package embedding builds a program outside the checkout, as docs/embedding.md says.
package embedding

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func build(t *testing.T) (program string) {
	dir := t.TempDir()
	module := regexp.MustCompile(`(?m)^require holdfast .*\n+replace holdfast => `).FindString(read(t, rig.Root(), "docs", "embedding.md"))
	// The checkout's own requirements stand in for `go mod tidy`, which needs the network.
	_, requirements, _ := strings.Cut(read(t, rig.Root(), "go.mod"), "\n")
	testenv.WriteFile(t, filepath.Join(dir, "go.mod"), fmt.Sprintf("module example.com/plant\n%s\n%s%q\n", requirements, module, rig.Root()))
	testenv.WriteFile(t, filepath.Join(dir, "go.sum"), read(t, rig.Root(), "go.sum"))
	testenv.WriteFile(t, filepath.Join(dir, "main.go"), read(t, "testdata", "main.go"))
	cmd := exec.Command("go", "build", "-ldflags=-w", "-o", "plant", ".")
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return filepath.Join(dir, "plant")
}

func TestUnhandledMessagesComeAgainAfterSIGKILL(t *testing.T) {
	program := build(t)
	config := fmt.Sprintf("data_dir: %q\nadmin: {listen: \"127.0.0.1:0\"}\nbroker: {listeners: [{address: \"127.0.0.1:0\"}]}", t.TempDir())
	run := func(publish, hangOn string, until ...string) string {
		var output testenv.Output
		output.ShowOnFailure(t, "the program")
		cmd := exec.Command(program, config, publish, hangOn)
		cmd.Env = append(os.Environ(), "XDG_CACHE_HOME="+t.TempDir())
		process := testenv.Start(t, cmd, &output)
		for _, line := range until {
			process.Await(line, func() bool { return strings.Contains(output.String(), line+"\n") })
		}
		process.Kill()
		return output.String()
	}
	run("200", "101", "hanging", "published")

	handled := regexp.MustCompile(`handled \d+`).FindAllString(run("0", "", "handled 200"), -1)
	if len(handled) < 100 || len(handled) == 200 {
		t.Fatalf("%d messages came again; 100 were unhandled, and 100 were handled", len(handled))
	}
	for i, line := range handled {
		if want := fmt.Sprint("handled ", 201-len(handled)+i); line != want {
			t.Fatalf("got %q, want %q", line, want)
		}
	}
}
