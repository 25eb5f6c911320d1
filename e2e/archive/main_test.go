// Package archive_test drives the message archive through the built binary.
package archive_test

import (
	"bufio"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

const enabled = "archive: {enabled: true}\n"

func connect(t *testing.T, node *rig.Node) *rig.Client {
	return rig.Connect(t, node.Address, rig.ClientOptions{})
}

func message(topic, payload string, users ...string) *paho.Publish {
	m := &paho.Publish{Topic: topic, Payload: []byte(payload), QoS: 1, Properties: &paho.PublishProperties{}}
	for pair := range slices.Chunk(users, 2) {
		m.Properties.User.Add(pair[0], pair[1])
	}
	return m
}

func retained(topic, payload string, users ...string) *paho.Publish {
	m := message(topic, payload, users...)
	m.Retain = true
	return m
}

func ulidOf(m *paho.Publish) string { return m.Properties.User.Get("ulid") }

func settle(t *testing.T, node *rig.Node) {
	t.Helper()
	testenv.Eventually(t, "the archive to catch up", func() bool { return node.Status().Archive.LagMessages == 0 })
}

func sqlite3(t *testing.T, node *rig.Node, args ...string) *exec.Cmd {
	return exec.Command(testenv.Program(t, "sqlite3"), append([]string{"-cmd", ".timeout 30000", node.Path("data", "archive.db")}, args...)...)
}

// query reads with the sqlite3 program, which shares no code with Holdfast, once the archive has caught up.
func query(t *testing.T, node *rig.Node, statement string) []string {
	t.Helper()
	settle(t, node)
	result := rig.Finish(t, sqlite3(t, node, "-readonly", statement))
	if result.Code != 0 {
		t.Fatalf("%s: %s", statement, result.Output())
	}
	return lines(result.Stdout)
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

func expect(t *testing.T, node *rig.Node, statement string, want ...string) {
	t.Helper()
	if got := query(t, node, statement); !slices.Equal(got, want) {
		t.Fatalf("%s:\n got %q\nwant %q", statement, got, want)
	}
}

func expectPayloads(t *testing.T, node *rig.Node, want ...string) {
	t.Helper()
	expect(t, node, "SELECT payload FROM msg ORDER BY ulid", want...)
}

// lock leaves a sqlite3 shell in a write transaction.
func lock(t *testing.T, node *rig.Node) (unlock func()) {
	t.Helper()
	shell := sqlite3(t, node, "-bail")
	input, _ := shell.StdinPipe()
	output, _ := shell.StdoutPipe()
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	unlock = func() {
		_ = input.Close()
		_ = shell.Wait()
	}
	t.Cleanup(unlock)
	_, _ = io.WriteString(input, "BEGIN IMMEDIATE;\nSELECT 'locked';\n")
	if line, err := bufio.NewReader(output).ReadString('\n'); line != "locked\n" {
		t.Fatalf("sqlite3 answered %q, %v", line, err)
	}
	return unlock
}
