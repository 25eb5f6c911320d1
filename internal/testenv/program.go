// Package testenv gives tests what they need from the machine: real servers on
// free loopback ports, certificates, and a way to wait for a condition.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

var installHints = map[string]string{
	"mosquitto":        "apt-get install mosquitto",
	"mosquitto_passwd": "apt-get install mosquitto",
	"mosquitto_pub":    "apt-get install mosquitto-clients",
	"mosquitto_sub":    "apt-get install mosquitto-clients",
	"etcd":             "apt-get install etcd-server",
	"etcdctl":          "apt-get install etcd-client",
	"promtool":         "apt-get install prometheus",
	"epmd":             "apt-get install rabbitmq-server",
	"qemu-aarch64":     "apt-get install qemu-user",
	"qemu-arm":         "apt-get install qemu-user",
	"nats-server":      "go install github.com/nats-io/nats-server/v2@latest",
}

// Program returns the path of an installed program. If it is missing, the test
// is skipped with an install hint, or fails when CI=true.
func Program(t testing.TB, name string) string {
	t.Helper()
	home, _ := os.UserHomeDir()
	// Debian's rabbitmq-server on PATH is a wrapper that insists on the system's own node.
	for _, candidate := range []string{
		filepath.Join("/usr/lib/rabbitmq/bin", name), name,
		filepath.Join("/usr/sbin", name), filepath.Join(home, "go", "bin", name),
	} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	hint, known := installHints[name]
	if !known {
		hint = "apt-get install " + name
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is missing; install it with: %s", name, hint)
	}
	t.Skipf("%s is missing; install it with: %s", name, hint)
	return ""
}
