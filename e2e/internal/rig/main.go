// Package rig drives the built holdfast binary the way an operator and real
// clients would.
package rig

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// These tests mostly wait, so more of them run at once than there are cores.
const parallelTests = "6"

var binary string

// Main builds the binary and runs the tests. Call it from TestMain. With
// E2E_RACE=1 the binary has the race detector, and a race makes it exit.
func Main(m *testing.M) {
	_ = flag.Set("test.parallel", parallelTests) // the command line still wins
	dir, err := os.MkdirTemp("", "holdfast-e2e-")
	if err == nil {
		err = build(dir)
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func build(dir string) error {
	binary = filepath.Join(dir, "holdfast")
	args := []string{"build", "-ldflags=-w", "-o", binary}
	if os.Getenv("E2E_RACE") == "1" {
		args = append(args, "-race")
	}
	cmd := exec.Command("go", append(args, "./cmd/holdfast")...)
	cmd.Dir = Root()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build holdfast: %w\n%s", err, output)
	}
	return nil
}

// Binary returns the path of the built program.
func Binary() string {
	noteSources()
	return binary
}

// noteSources makes `go test` drop a cached result when the binary's sources
// change: it watches the folders that a test lists.
var noteSources = sync.OnceFunc(func() {
	_ = filepath.WalkDir(Root(), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return nil
	})
})

// Root returns the top folder of the module.
func Root() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}
