package link_test

import (
	"fmt"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestEveryProxyCarriesEveryScheme(t *testing.T) {
	t.Parallel()
	authority, shore := testenv.NewAuthority(t), rig.New(t, "")
	identity := authority.Issue("shore")
	addresses := map[string]string{"mqtt": shore.Address, "mqtts": testenv.FreeAddress(t), "ws": testenv.FreeAddress(t), "wss": testenv.FreeAddress(t)}
	shore.WriteConfig(fmt.Sprintf(`broker: {listeners: [{address: %q}, {address: %q, tls: &tls {cert_file: %q, key_file: %q}},
  {address: %q, websocket: true}, {address: %q, websocket: true, compression: true, tls: *tls}]}`,
		addresses["mqtt"], addresses["mqtts"], identity.CertFile, identity.KeyFile, addresses["ws"], addresses["wss"]))
	shore.Start()

	var sessions, routes []string
	links := map[string]*rig.Proxy{}
	for _, kind := range []string{"http", "https", "socks5"} {
		tunnel := rig.StartTunnel(t, kind, "site", "hunter/2", authority)
		for scheme, address := range addresses {
			name, keys := kind+"-"+scheme, ""
			if kind == "https" || strings.HasSuffix(scheme, "tts") || scheme == "wss" {
				keys = fmt.Sprintf(", tls: {ca_file: %q}, compression: %v", authority.File, scheme == "wss")
			}
			links[name] = rig.StartProxy(t, tunnel)
			sessions = append(sessions, fmt.Sprintf(`{name: %s, client_id: %[1]s, url: "%s://%s:%s", proxy: "%s://site:${SECRET}@%s"%s}`,
				name, scheme, rig.TunnelHost, testenv.Port(address), kind, links[name].Address, keys))
			routes = append(routes, fmt.Sprintf(`{name: %s, from: local, filter: up, to: %[1]s}`, name))
		}
	}
	node := rig.New(t, fmt.Sprintf("sessions: [%s]\nroutes: [%s]", strings.Join(sessions, ", "), strings.Join(routes, ", ")))
	node.Env = []string{"SECRET=hunter3"}
	node.Start()
	for name := range links {
		node.Await(name+" to name the proxy's refusal", func() bool {
			advice := node.Session(name).Advice
			return strings.Contains(advice, "credentials in the proxy's URL") && strings.Contains(advice, "refused login")
		})
	}
	if shown := node.Output.String() + node.MustRun("status", "--json") + node.MustRun("check"); strings.Contains(shown, "hunter") {
		t.Errorf("the proxy's password shows in:\n%s", shown)
	}
	node.Kill()

	node.Env = []string{"SECRET=hunter%2F2"}
	node.Start()
	node.WaitLevel(api.LevelFull)
	far := client(t, shore.Address).Subscribe("up", 1)
	client(t, node.Address).Publish("up", "through")
	far.WaitMessages(len(links))
	for name, link := range links {
		if up, _ := link.Bytes(); uint64(up) < node.Session(name).SentBytes {
			t.Errorf("%s sent bytes past its proxy", name)
		}
	}
}
