package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

// Node is one Holdfast installation: a folder, a config and, once started, a process.
type Node struct {
	*testenv.Process
	// Dir holds holdfast.yaml and data. Commands run in it.
	Dir string
	// Address and AdminAddress are used where the config names no others.
	Address, AdminAddress string
	// Program, if set, is the command line that stands for `holdfast`.
	Program []string
	// Env is added to the environment of the process and of commands.
	Env []string
	// Output is everything that the node's processes have logged.
	Output testenv.Output

	t testing.TB
}

// New prepares a node without starting it.
func New(t testing.TB, config string) *Node {
	t.Helper()
	n := &Node{t: t, Dir: t.TempDir(), Address: testenv.FreeAddress(t), AdminAddress: testenv.FreeAddress(t)}
	n.Output.ShowOnFailure(t, "holdfast on "+n.Address)
	n.WriteConfig(config)
	return n
}

// Start prepares a node and starts it.
func Start(t testing.TB, config string) *Node {
	t.Helper()
	n := New(t, config)
	n.Start()
	return n
}

// Start runs `holdfast run` and waits until the local broker serves.
func (n *Node) Start() {
	n.t.Helper()
	n.Launch()
	n.WaitLevel(api.LevelRunning)
}

// Launch runs `holdfast run` without waiting.
func (n *Node) Launch() {
	n.t.Helper()
	n.Process = testenv.Start(n.t, n.Command("run"), &n.Output)
}

// URL returns the local broker's mqtt:// URL.
func (n *Node) URL() string { return "mqtt://" + n.Address }

// Path returns a path inside the node's folder.
func (n *Node) Path(elements ...string) string {
	return filepath.Join(append([]string{n.Dir}, elements...)...)
}

// ConfigPath returns the path of the node's config file.
func (n *Node) ConfigPath() string { return n.Path("holdfast.yaml") }

// WriteConfig replaces the config file with Complete(config). A running node reloads by itself.
func (n *Node) WriteConfig(config string) {
	n.t.Helper()
	testenv.WriteFile(n.t, n.ConfigPath(), n.Complete(config))
}

// Reload replaces the config file and returns once it is applied.
func (n *Node) Reload(config string) {
	n.t.Helper()
	n.WriteConfig(config)
	n.MustRun("reload")
}

// Complete adds admin.listen and broker.listeners to a YAML config that lacks them.
func (n *Node) Complete(config string) string {
	n.t.Helper()
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(config), &document); err != nil {
		n.t.Fatalf("test config: %v\n%s", err, config)
	}
	root := mapping()
	if len(document.Content) > 0 {
		root = document.Content[0]
	}
	ensure(ensure(root, "admin", mapping()), "listen", scalar(n.AdminAddress))
	listener := mapping(scalar("address"), scalar(n.Address))
	ensure(ensure(root, "broker", mapping()), "listeners", &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{listener}})
	text, err := yaml.Marshal(root)
	if err != nil {
		n.t.Fatal(err)
	}
	return string(text)
}

func scalar(value string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: value} }

func mapping(pairs ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: pairs}
}

func ensure(parent *yaml.Node, key string, fallback *yaml.Node) *yaml.Node {
	for i := 0; i < len(parent.Content); i += 2 {
		if strings.EqualFold(parent.Content[i].Value, key) {
			return parent.Content[i+1]
		}
	}
	parent.Content = append(parent.Content, scalar(key), fallback)
	return fallback
}

// Command returns a holdfast command that finds the node's config in its working folder.
func (n *Node) Command(args ...string) *exec.Cmd {
	if n.Program != nil {
		return n.inFolder(exec.Command(n.Program[0], slices.Concat(n.Program[1:], args)...))
	}
	return n.inFolder(exec.Command(Binary(), args...))
}

func (n *Node) inFolder(cmd *exec.Cmd) *exec.Cmd {
	cmd.Dir = n.Dir
	cmd.Env = append(os.Environ(),
		"PATH="+filepath.Dir(Binary())+string(os.PathListSeparator)+os.Getenv("PATH"),
		"XDG_CACHE_HOME="+filepath.Join(filepath.Dir(Binary()), "cache"),
		"GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.Env = append(cmd.Env, n.Env...)
	return cmd
}
