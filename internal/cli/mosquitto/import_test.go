package mosquitto

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/testenv"
)

func importText(t *testing.T, text string) Result {
	t.Helper()
	path := filepath.Join(t.TempDir(), "mosquitto.conf")
	testenv.WriteFile(t, path, text)
	result, err := Import(path, "")
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func load(t *testing.T, result Result) *config.Config {
	t.Helper()
	c, err := config.Parse([]byte(result.Config), "imported.yaml")
	if err != nil {
		t.Fatalf("%v\n%s", err, result.Config)
	}
	return c
}

func listeners(b config.Broker) (described []string) {
	for _, l := range b.Listeners {
		if l.TLS != nil {
			l.Address += "+tls"
		}
		if l.WebSocket {
			l.Address += "+ws"
		}
		described = append(described, l.Address)
	}
	return described
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

func skippedLines(result Result) string {
	var lines []int
	for _, s := range result.NotCarried {
		lines = append(lines, s.Line)
	}
	return fmt.Sprint(lines)
}

func TestSite(t *testing.T) {
	result, err := Import("testdata/mosquitto.conf", "my site.yaml")
	if err != nil {
		t.Fatal(err)
	}
	c := load(t, result)
	b, cloud, peer := c.Broker, c.Sessions[0], c.Sessions[1]
	expect(t, fmt.Sprint(listeners(b), *b.AllowAnonymous, b.ValidateProperties), "[:1883 127.0.0.1:9001+ws] true true")
	expect(t, fmt.Sprint(b.MaxOfflineMessages, b.SessionTTL), fmt.Sprint(1<<31-1, 60*24*time.Hour))
	expect(t, fmt.Sprintln(cloud.URL, cloud.ClientID, cloud.Mode, cloud.Protocol, cloud.Username, cloud.Password.Reveal(), cloud.Keepalive),
		"mqtts://broker.example:8883 edge-1 persistent 3.1.1 edge p${a}ss #word 20s\n")
	expect(t, fmt.Sprintln(peer.Name, peer.URL, peer.Mode, peer.Protocol), "Local-2 mqtt://[::1]:1884 ephemeral 3.1.1\n")
	var routes []string
	for _, r := range c.Routes[:5] {
		routes = append(routes, fmt.Sprintf("%s %s %d %q>%q %s", r.From, r.Filter, r.QoS, r.StripPrefix, r.AddPrefix, r.OnNoSubscriber))
	}
	expect(t, strings.Join(routes, "\n"), `cloud site1/cmd/# 1 "site1/">"plant/" drop
cloud $share/edge/jobs/+ 2 "">"" drop
local telemetry/# 1 "">"site1/" drop
local alarm 1 "alarm">"site1/alarm" drop
local debug 0 "">"" drop`)
	expect(t, fmt.Sprint(result.SeedCommands), `[holdfast ledger seed cloud 'site1/cmd/#' '$share/edge/jobs/+' --config 'my site.yaml']`)
	expect(t, skippedLines(result), "[2 4 7]")
	if !strings.HasSuffix(result.DatabaseCommand, "/testdata/mosquitto.db --config 'my site.yaml'") {
		t.Errorf("the database's command is %q", result.DatabaseCommand)
	}
	if strings.Contains(result.Config, "hunter2") || strings.Contains(result.Guide(), "#word") {
		t.Errorf("a password shows in:\n%s", result.Guide())
	}
}

func TestDefaults(t *testing.T) {
	host, _ := os.Hostname()
	result := importText(t, "\ufeffCONNECTION\tup\r\n  address h\r\ntopic \"a b/#\"\r\ntopic \"a b/#\" out 1 # again\r\n")
	c := load(t, result)
	expect(t, fmt.Sprintln(c.Broker.Listeners[0].Address, *c.Broker.AllowAnonymous, c.Sessions[0].URL, c.Sessions[0].ClientID),
		"127.0.0.1:1883 true mqtt://h:1883 "+host+".up\n")
	expect(t, fmt.Sprintln(len(c.Routes), c.Routes[0].Filter, c.Routes[0].QoS, result.SeedCommands), "1 a b/# 1 [holdfast ledger seed up]\n")
	b := load(t, importText(t, "port 1884\nbind_address ::1\nmax_connections 5\nlistener 1\nmax_connections 2\nmax_keepalive 60")).Broker
	expect(t, fmt.Sprintln(b.Listeners[0].Address, *b.AllowAnonymous, b.MaxConnections, b.MaxKeepalive), "[::1]:1884 false 7 1m0s\n")
}

func TestAnMQTT5BridgeLeavesNoSessionToAdopt(t *testing.T) {
	result := importText(t, "connection up\naddress h\nbridge_protocol_version mqttv50\n")
	s := load(t, result).Sessions[0]
	expect(t, fmt.Sprintln(s.Protocol, s.SessionExpiry == config.NeverExpires, strings.Contains(result.Guide(), "Pause the upstream's publishers")), "5 true true\n")
}

func TestListenersThatDifferGetTheStrictestRules(t *testing.T) {
	authority, acl := testenv.NewAuthority(t), filepath.Join(t.TempDir(), "acl")
	id := authority.Issue("broker")
	testenv.WriteFile(t, acl, "topic a\n")
	result := importText(t, fmt.Sprintf(`per_listener_settings true
listener 8883
certfile %s
keyfile %s
cafile %s
require_certificate true
use_identity_as_username true
acl_file %s
listener 1883
bind_interface eth1
allow_anonymous true
listener 8886
listener 8884
psk_hint site
listener 8885
require_certificate true
listener 0 /run/mosquitto.sock
`, id.CertFile, id.KeyFile, authority.File, acl))
	b := load(t, result).Broker
	expect(t, fmt.Sprintln(len(b.Listeners), b.Listeners[0].TLS.ClientCAFile, b.Listeners[0].UseIdentityAsUsername, b.Listeners[1].Address, *b.AllowAnonymous, b.ACLFile),
		fmt.Sprintln(3, authority.File, true, "127.0.0.1:1883", false, acl))
	expect(t, skippedLines(result), "[10 11 13 14 15 16 17]")
}

func TestListenerOverridesAllowAnonymous(t *testing.T) {
	for text, want := range map[string]string{
		"allow_anonymous true\nlistener 1883\nlistener_allow_anonymous false\n": "false []",
		"allow_anonymous false\nlistener 1883\nlistener_allow_anonymous true\n": "true []",
		"listener 1883\nlistener_allow_anonymous true\nlistener 1884\n":         "false [2]",
	} {
		result := importText(t, text)
		expect(t, fmt.Sprint(*load(t, result).Broker.AllowAnonymous, " ", skippedLines(result)), want)
	}
}

func TestEveryLineLeftOutIsListed(t *testing.T) {
	result := importText(t, `topic a in
max_keepalive 10
max_keepalive 20
max_queued_messages many
persistence false
colour red
connection a
address h
topic a sideways
topic a/#/b
bridge_insecure true
bridge_protocol_version mqttv31
connection b
topic a
`)
	expect(t, skippedLines(result), "[1 2 4 5 6 9 10 11 12 13 14]")
	load(t, result)
}

func TestFaultsAreNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "mosquitto.conf")
	testenv.WriteFile(t, path, "include_dir missing\nalice:hunter2\n")
	_, err := Import(path, "")
	if got := fmt.Sprint(err); !strings.Contains(got, ":1: include_dir") || !strings.Contains(got, ":2: ") || strings.Contains(got, "hunter2") {
		t.Errorf("got %v", err)
	}
	if notes := importText(t, "password_file missing").Notes; !slices.ContainsFunc(notes, func(n string) bool { return strings.Contains(n, "broker.password_file") }) {
		t.Errorf("no note of the missing file in %q", notes)
	}
}

func FuzzConvert(f *testing.F) {
	f.Add("listener 1 ::1\npersistent_client_expiration 1d\nconnection a\naddress h:1\ntopic \"\" both 1 a b\n")
	f.Add("per_listener_settings true\nplugin_load p a/password_file.so\nplugin_opt_password_file f\nlistener 1 ::\nplugin_use p\nport 2\nciphers HIGH:!RSA\ncertfile c\n")
	f.Fuzz(func(t *testing.T, text string) {
		im := &importer{conf: &conf{listeners: []block{nil}}, hostname: "h"}
		if im.parse("f", text, false) != nil {
			return
		}
		if _, err := im.convert(); err != nil || len(im.out.Broker.Listeners) > len(im.listeners) {
			t.Fatalf("no config, or an invented listener: %v", err)
		}
		if len(im.seedCommands("")) > len(im.bridges) || len(im.skipped()) > len(im.all) {
			t.Error("more output than input")
		}
	})
}
