package store

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const smallDiskVariable = "STORE_TEST_SMALL_DISK"

// The test runs itself again in a mount namespace, where it can have a small disk of its own.
func TestWritesGoOnWhenTheDiskIsFull(t *testing.T) {
	t.Parallel()
	if dir := os.Getenv(smallDiskVariable); dir != "" {
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=4m"); err != nil {
			t.Skipf("cannot mount a small disk: %v", err)
		}
		writeOnFullDisk(t, dir)
		return
	}
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), smallDiskVariable+"="+t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil || strings.Contains(string(output), "--- SKIP") {
		t.Skipf("needs unprivileged user namespaces: %v\n%s", err, output)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func writeOnFullDisk(t *testing.T, dir string) {
	s := open(t, File(filepath.Join(dir, "ledger.db")))
	put(t, s, "lease", "0")
	if err := os.WriteFile(filepath.Join(dir, "filler"), make([]byte, 8<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the disk gave %v", err)
	}
	record := strings.Repeat("filter ", 1000)
	for i := range 200 {
		put(t, s, "lease", fmt.Sprint(i))
		put(t, s, fmt.Sprint("record ", i%20), record)
	}
	if _, err := s.Swap(t.Context(), nil, map[string][]byte{"huge": make([]byte, 3<<20)}); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("a write beyond the reserve gave %v", err)
	}
	wantValue(t, s, "record 19", record)
	put(t, s, "lease", "still renewed")
}

func TestDiskIsReservedBeyondTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ledger.db")
	put(t, open(t, File(path)), "a", "1")
	var stat unix.Stat_t
	must(t, unix.Stat(path, &stat))
	if stat.Blocks*512 < minReserveBytes {
		t.Fatalf("a file of %d bytes holds only %d of the disk", stat.Size, stat.Blocks*512)
	}
}
