// Package durability_test drives the binary through damage, full disks and backups.
package durability_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func reader(t testing.TB, n *rig.Node, id string) *rig.Client {
	return rig.Connect(t, n.Address, rig.ClientOptions{ID: id, Persistent: true})
}

// leave makes a persistent subscription, and goes away.
func leave(t testing.TB, n *rig.Node, id, filter string) {
	reader(t, n, id).Subscribe(filter, 1).Close()
}

func payload(number int) string { return fmt.Sprintf("message-%04d", number) }

func publish(t testing.TB, n *rig.Node, from, before int) (payloads []string) {
	publisher := rig.Connect(t, n.Address, rig.ClientOptions{})
	defer publisher.Close()
	for number := from; number < before; number++ {
		publisher.Publish("t", payload(number))
		payloads = append(payloads, payload(number))
	}
	return payloads
}

// locate finds the segment that holds a text.
func locate(t testing.TB, n *rig.Node, text string) (path string, offset int64) {
	t.Helper()
	paths, _ := filepath.Glob(n.Path("data", "mqttwal", "*.wal"))
	for _, path := range paths {
		content, err := os.ReadFile(path)
		check(t, err)
		if at := bytes.Index(content, []byte(text)); at >= 0 {
			return path, int64(at)
		}
	}
	t.Fatalf("no segment holds %q", text)
	return "", 0
}

func overwrite(t testing.TB, path string, offset int64, content []byte) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	check(t, err)
	defer file.Close()
	_, err = file.WriteAt(content, offset)
	check(t, err)
}

func damage(t testing.TB, n *rig.Node, text string) (path string) {
	path, offset := locate(t, n, text)
	overwrite(t, path, offset, []byte("!"))
	return path
}

func expectExit(t testing.TB, result rig.Result, code int, parts ...string) {
	t.Helper()
	if result.Code != code {
		t.Fatalf("exit %d, want %d\n%s", result.Code, code, result.Output())
	}
	rig.Contains(t, result.Output(), parts...)
}

// follow runs a runbook's commands under a heading, which have to succeed.
func follow(t testing.TB, n *rig.Node, runbook, heading string) string {
	t.Helper()
	script := strings.Join(rig.RunbookBlocks(t, runbook, heading), "")
	result := n.Shell(strings.ReplaceAll(script, "127.0.0.1:9883", n.AdminAddress))
	expectExit(t, result, 0)
	return result.Stdout
}
