package diagnosis_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestListenersFollowAReload(t *testing.T) {
	t.Parallel()
	node, second := rig.Start(t, ""), testenv.FreeAddress(t)
	with := func(listeners ...string) string {
		return fmt.Sprintf("broker: {listeners: [%s{address: %q}]}", strings.Join(listeners, ""), node.Address)
	}
	plain := fmt.Sprintf("{address: %q}, ", second)
	bystander := rig.Connect(t, node.Address, rig.ClientOptions{}).Subscribe("t", 1)

	node.Reload(with(plain))
	moved := rig.Connect(t, second, rig.ClientOptions{ID: "moved", Persistent: true}).Subscribe("t", 1)
	moved.Publish("t", "added")

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	node.WriteConfig(with(fmt.Sprintf("{address: %q}, ", taken.Addr())))
	rig.Contains(t, node.Run("reload").Stderr, "already in use")
	// Its port has to close before this one is tried. 192.0.2.1 is reserved for examples, so no host has it.
	node.WriteConfig(with(fmt.Sprintf("{address: '192.0.2.1:%s'}, ", testenv.Port(second))))
	rig.Contains(t, node.Run("reload").Stderr, "check the address")
	node.WriteConfig(with(plain))
	node.MustRun("reload")
	moved.Publish("t", "kept")

	server := testenv.NewAuthority(t).Issue("broker")
	node.Reload(with(fmt.Sprintf("{address: %q, websocket: true, tls: {cert_file: %q, key_file: %q}}, ", second, server.CertFile, server.KeyFile)))
	<-moved.Paho.Done()
	node.MustRun("pub", "t", "changed", "--address", second)

	node.Reload(with())
	if listeners := node.Status().Broker.Listeners; testenv.Listening(second) || len(listeners) != 1 {
		t.Errorf("a removed listener stays: %v", listeners)
	}
	bystander.ExpectPayloads("added", "kept", "changed")
	rig.Contains(t, node.MustRun("clients", "show", "moved"), "changed the listener", "persistent")
}

func TestTheAdminPortHasTLSAndAReadToken(t *testing.T) {
	t.Parallel()
	authority := testenv.NewAuthority(t)
	const config = "admin: {read_token_file: read.token, tls: {cert_file: admin.crt, key_file: admin.key}}\narchive: {enabled: true}\n"
	node := rig.New(t, config)
	install := func(authority *testenv.Authority) {
		identity := authority.Issue("admin")
		testenv.WriteFile(t, node.Path("admin.crt"), read(t, identity.CertFile))
		testenv.WriteFile(t, node.Path("admin.key"), read(t, identity.KeyFile))
	}
	install(authority)
	node.Launch()
	node.MustRun("status", "--wait", "running")
	node.MustRun("pub", "secret/topic", "secret payload", "--retain")
	if code, _ := node.Get("/livez"); code == http.StatusOK {
		t.Error("the port answers plain HTTP")
	}

	request := func(method, path string) (int, string) {
		t.Helper()
		r, _ := http.NewRequestWithContext(t.Context(), method, "https://"+node.AdminAddress+"/api/v1/"+path, nil)
		r.Header.Set("Authorization", "Bearer "+strings.TrimSpace(read(t, node.Path("read.token"))))
		response, err := (&http.Transport{TLSClientConfig: authority.ClientTLS(), DisableKeepAlives: true}).RoundTrip(r)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(body)
	}
	for _, route := range []string{
		"GET retained", "GET retained/get?topic=secret/topic", "GET archive", "GET dead-letters", "GET trace", "GET topics", "GET clients/show?id=a",
		"POST plan", "POST reload", "POST explain", "POST archive/sql", "POST clients/kick", "POST publish", "POST status",
	} {
		method, path, _ := strings.Cut(route, " ")
		if code, body := request(method, path); code != http.StatusForbidden {
			t.Errorf("%s with the read token: %d %s", route, code, body)
		}
	}

	node.WriteConfig(config + "secret_line: 1\n")
	node.Run("reload")
	rig.Contains(t, node.MustRun("status"), "secret_line")
	for _, path := range []string{"status", "clients"} {
		if code, body := request("GET", path); code != http.StatusOK || strings.Contains(body, "secret") {
			t.Errorf("%s with the read token: %d %s", path, code, body)
		}
	}

	authority = testenv.NewAuthority(t)
	install(authority)
	node.Reload(config)
	if code, _ := request("GET", "status"); code != http.StatusOK {
		t.Errorf("after a new certificate: %d", code)
	}
	node.MustRun("status")
}
