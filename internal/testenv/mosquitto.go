package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
)

// Mosquitto is a real Mosquitto broker on a loopback port.
type Mosquitto struct {
	*Process
	Address string
	Dir     string
	Output  Output

	t       testing.TB
	program string
}

// StartMosquitto starts a broker that admits anyone and has no queue limit.
// Extra lines of mosquitto.conf follow its listener, and may open others.
// With "persistence true" it keeps its state in Dir.
func StartMosquitto(t testing.TB, extra ...string) *Mosquitto {
	t.Helper()
	return StartMosquittoFrom(t, Program(t, "mosquitto"), extra...)
}

// StartMosquittoFrom is StartMosquitto for another build than the installed one.
func StartMosquittoFrom(t testing.TB, program string, extra ...string) *Mosquitto {
	t.Helper()
	self, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	m := &Mosquitto{t: t, program: program, Address: FreeAddress(t), Dir: t.TempDir()}
	lines := append([]string{
		"user " + self.Username, // as root it would otherwise lose access to Dir
		"allow_anonymous true",
		"max_queued_messages 0",
		"max_inflight_messages 1024",
		"set_tcp_nodelay true",
		"persistence_location " + m.Dir + "/",
		fmt.Sprintf("listener %s 127.0.0.1", Port(m.Address)),
	}, extra...)
	WriteFile(t, filepath.Join(m.Dir, "mosquitto.conf"), strings.Join(lines, "\n")+"\n")
	m.Output.ShowOnFailure(t, "mosquitto")
	m.Start()
	return m
}

// Start runs the broker again after Kill or Stop, on the same address.
func (m *Mosquitto) Start() {
	m.t.Helper()
	cmd := exec.Command(m.program, "-c", filepath.Join(m.Dir, "mosquitto.conf"))
	m.Process = Start(m.t, cmd, &m.Output)
	m.Await("mosquitto to listen", func() bool { return Listening(m.Address) })
}

// URL returns the broker's mqtt:// URL.
func (m *Mosquitto) URL() string { return "mqtt://" + m.Address }

// WriteFile replaces a file in one step, so that no reader sees half of it.
func WriteFile(t testing.TB, path, content string) {
	t.Helper()
	if err := os.WriteFile(path+".new", []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		t.Fatal(err)
	}
}
