// Package packages tests what `make dist` makes.
package packages

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

func run(t *testing.T, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "PATH=/usr/sbin:/sbin:"+os.Getenv("PATH"))
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return strings.TrimSpace(string(output))
}

// scratchRoot is an empty system, as far as dpkg is concerned.
type scratchRoot struct {
	t   *testing.T
	dir string
}

func (r scratchRoot) path(name string) string { return filepath.Join(r.dir, name) }

func (r scratchRoot) read(name string) string {
	r.t.Helper()
	content, err := os.ReadFile(r.path(name))
	if err != nil {
		r.t.Fatal(err)
	}
	return string(content)
}

func (r scratchRoot) dpkg(args ...string) {
	r.t.Helper()
	command := append([]string{"dpkg", "--root", r.dir, "--log", r.path("dpkg.log"), "--force-script-chrootless", "--force-depends"}, args...)
	if os.Geteuid() != 0 {
		command = append([]string{testenv.Program(r.t, "fakeroot")}, command...)
	}
	run(r.t, command...)
}

func (r scratchRoot) install(version string) {
	r.t.Helper()
	dir, architecture := r.t.TempDir(), run(r.t, testenv.Program(r.t, "dpkg"), "--print-architecture")
	run(r.t, filepath.Join(rig.Root(), "docs/deploy/debian/build"), "v"+version, architecture, rig.Binary(), rig.Binary(), dir)
	r.dpkg("--install", filepath.Join(dir, fmt.Sprintf("holdfast_%s_%s.deb", version, architecture)))
}

func TestInstallBridgeUpgradeAndPurge(t *testing.T) {
	upstream := testenv.StartMosquitto(t)
	root := scratchRoot{t, t.TempDir()}
	root.install("1.0.0")
	rig.Contains(t, root.read("etc/passwd"), "holdfast:", "/var/lib/holdfast")
	rig.Contains(t, root.read("lib/systemd/system/holdfast.service"), "User=holdfast", "ExecStart=/usr/bin/holdfast run --config /etc/holdfast/holdfast.yaml")
	rig.Contains(t, root.read("usr/share/bash-completion/completions/holdfast"), "__start_holdfast")

	const configFile = "etc/holdfast/holdfast.yaml"
	node := rig.New(t, "")
	node.Program = []string{root.path("usr/bin/holdfast"), "--config", root.path(configFile)}
	node.MustRun("check")
	edited := node.Complete(strings.NewReplacer("/var/lib/holdfast", root.path("var/lib/holdfast"), "127.0.0.1:1883", node.Address).Replace(root.read(configFile)) + fmt.Sprintf(`
sessions: [{name: cloud, url: %q, client_id: site}]
routes: [{name: up, from: local, filter: "#", to: cloud}]`, upstream.URL()))
	testenv.WriteFile(t, root.path(configFile), edited)
	node.Dir = root.dir
	node.Start()
	cloud := rig.Connect(t, upstream.Address, rig.ClientOptions{}).Subscribe("#", 1)
	rig.Connect(t, node.Address, rig.ClientOptions{}).Publish("reading", "21.5")
	cloud.ExpectPayloads("21.5")
	node.Stop()

	root.install("1.0.1")
	if root.read(configFile) != edited {
		t.Error("the upgrade changed the config")
	}
	root.dpkg("--purge", "holdfast")
	for name, wanted := range map[string]bool{"usr/bin/holdfast": false, configFile: false, "var/lib/holdfast/ledger.db": true} {
		if _, err := os.Stat(root.path(name)); (err == nil) != wanted {
			t.Errorf("after the purge, %s should exist: %t", name, wanted)
		}
	}
}
