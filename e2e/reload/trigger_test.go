package reload

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestAddingARouteReconnectsNothing(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	link := rig.StartProxy(t, upstream.Address)
	routes := []string{"first"}
	node := rig.Start(t, bridge(link.URL(), "", routes...))
	node.WaitLevel(api.LevelFull)
	subscriber := rig.Connect(t, node.Address, rig.ClientOptions{}).Subscribe("#", 1)
	publisher := rig.Connect(t, upstream.Address, rig.ClientOptions{})

	path := node.ConfigPath()
	for name, save := range map[string]func(content string){
		"in-place": func(content string) { must(t, os.WriteFile(path, []byte(content), 0o600)) },
		"renamed":  func(content string) { testenv.WriteFile(t, path, content) },
		"recreated": func(content string) {
			must(t, os.Remove(path))
			must(t, os.WriteFile(path, []byte(content), 0o600))
		},
	} {
		routes = append(routes, name)
		save(node.Complete(bridge(link.URL(), "", routes...)))
		waitFilter(node, name+"/#", "active")
		publisher.Publish(name+"/x", name)
	}
	subscriber.ExpectPayloads(routes[1:]...)
	if link.Connections() != 1 {
		t.Errorf("the session connected %d times", link.Connections())
	}
}

func TestConfigMapSwap(t *testing.T) {
	t.Parallel()
	upstream := rig.Start(t, "")
	node := rig.New(t, "")
	mount := func(routes ...string) {
		revision := fmt.Sprint("..", len(routes))
		must(t, os.Mkdir(node.Path(revision), 0o700))
		testenv.WriteFile(t, node.Path(revision, "holdfast.yaml"), node.Complete(bridge(upstream.URL(), "", routes...)))
		must(t, os.Symlink(revision, node.Path("..data_tmp")))
		must(t, os.Rename(node.Path("..data_tmp"), node.Path("..data")))
	}
	mount("a")
	must(t, os.Remove(node.ConfigPath()))
	must(t, os.Symlink("..data/holdfast.yaml", node.ConfigPath()))
	node.Start()

	mount("a", "b")
	must(t, os.RemoveAll(node.Path("..1")))
	waitFilter(node, "b/#", "active")
}

func TestSignalCommandAndAPIEachReload(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "")
	node.Signal(syscall.SIGHUP)
	node.Await("generation 2", func() bool { return node.Status().Config.Generation == 2 })

	var reloaded api.Reloaded
	if err := json.Unmarshal([]byte(node.MustRun("reload", "--json")), &reloaded); err != nil || reloaded.Generation != 3 {
		t.Fatalf("the command gave %+v, %v", reloaded, err)
	}
	if reloaded, err := admin.Post[api.Reloaded](t.Context(), node.Admin(), "/api/v1/reload", api.ReloadRequest{}); err != nil || reloaded.Generation != 4 {
		t.Fatalf("the API gave %+v, %v", reloaded, err)
	}
}

func TestBadFileLeavesTheRunningConfig(t *testing.T) {
	t.Parallel()
	upstream := rig.Start(t, "")
	config := "data_dir: ./state\n" + bridge(upstream.URL(), "", "a")
	node := rig.Start(t, "admin: {token_file: data/admin.token}\n"+config)
	content, err := os.ReadFile(node.ConfigPath())
	must(t, err)
	good := string(content)
	node.WaitLevel(api.LevelFull)
	subscriber := rig.Connect(t, node.Address, rig.ClientOptions{}).Subscribe("#", 1)
	publisher := rig.Connect(t, upstream.Address, rig.ClientOptions{})

	var sent []string
	for name, bad := range map[string]string{
		"empty":        "",
		"half-written": good[:strings.Index(good, "filter")],
		"unknown key":  good + "rootes: []\n",
	} {
		generation := node.Status().Config.Generation
		testenv.WriteFile(t, node.ConfigPath(), bad)
		waitFailedReload(node, true)
		rig.Contains(t, node.MustRun("status"), "The last reload failed")
		if result := node.Run("reload"); result.Code != 2 {
			t.Errorf("%s: reload exited with %d: %s", name, result.Code, result.Output())
		}
		if node.Metric("holdfast_config_last_reload_successful") != 0 || node.Status().Config.Generation != generation {
			t.Errorf("%s: counted as applied", name)
		}
		publisher.Publish("a/x", name)
		sent = append(sent, name)

		testenv.WriteFile(t, node.ConfigPath(), good)
		waitFailedReload(node, false)
	}
	subscriber.ExpectPayloads(sent...)
}
