package guarantees

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"holdfast/internal/config"
)

func load(t *testing.T, top, session string, routes ...string) *config.Config {
	t.Helper()
	text := fmt.Sprintf("%s\nsessions:\n- {name: a, url: mqtt://a, client_id: c, %s}\n- {name: b, url: mqtt://b, client_id: c}\n"+
		"- {name: a2, url: mqtt://A, client_id: d}\nroutes:\n", top, session)
	for i, route := range routes {
		text += fmt.Sprintf("- {name: r%d, %s}\n", i, route)
	}
	c, err := config.Parse([]byte(text), "h.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return c
}

const (
	in     = "from: a, to: local, filter: x/#"
	out    = "from: local, to: a, filter: x/#"
	across = "from: a, to: b, filter: x/#"
)

func TestVerdicts(t *testing.T) {
	const off, always, memory = "durability: {enabled: false}", "durability: {fsync_policy: always}", "durability: {persist: {queues: memory}}"
	for _, c := range []struct{ top, session, route, want string }{
		{"", "", in, "{yes yes yes} "},
		{"", "", across, "{yes yes yes} "},
		{"", "", out, "{yes yes partly} durability.fsync_policy: interval"},
		{"", "", out + ", exactly_once: true", "{yes yes yes} "},
		{"", "ack_after: write", in + ", exactly_once: true", "{yes yes yes} "},
		{always, "", out, "{yes yes yes} "},
		{always, "mode: ephemeral", out, "{yes yes yes} "},
		{"", "", out + ", qos: 0", "{no no no} qos: 0"},
		{"", "max_qos: 0", in, "{no no no} max_qos: 0"},
		{"", "max_qos: 0", out, "{no no no} max_qos: 0"},
		{"", "mode: ephemeral", in, "{no no no} mode: ephemeral"},
		{"", "session_expiry: 10m", in, "{partly yes yes} session_expiry: 10m"},
		{always, "ack_after: write", in, "{yes yes partly} ack_after: write"},
		{memory, "session_expiry: 1h", in, "{partly no no} durability.persist.queues: memory"},
		{memory, "", across, "{yes yes yes} "},
		{off, "", across, "{yes no no} durability.enabled: false"},
		{off, "ack_after: destination", across, "{yes yes yes} "},
		{off, "ack_after: destination", in, "{yes no no} durability.enabled: false"},
		{"broker: {max_offline_messages: 0}", "", in, "{no partly partly} broker.max_offline_messages: 0"},
		{"broker: {session_ttl: 0}", "", in, "{partly yes yes} broker.session_ttl: 0s"},
		{"broker: {message_ttl: 90}", "", in, "{partly yes yes} broker.message_ttl: 1m30s"},
		{"", "", out + ", message_ttl: 1h", "{partly yes partly} message_ttl: 1h"},
		{"", "", across + ", max_queued_bytes: 1MB", "{yes yes yes} "},
		{"", "", across + ", max_queued_bytes: 1MB, overflow: drop_oldest", "{partly yes yes} overflow: drop_oldest"},
	} {
		route := Analyze(load(t, c.top, c.session, c.route)).Routes[0]
		if got := fmt.Sprint(route.Survives, " ", route.Weakest); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestHostLoss(t *testing.T) {
	for _, c := range []struct {
		clustered            bool
		session, route, want string
	}{
		{false, "", out, "partly no"},
		{false, "", across, "yes no"},
		{false, "ack_after: destination", across, "yes yes"},
		{false, "ack_after: destination", in, "yes no"},
		{true, "", out, "yes yes"},
		{true, "ack_after: write", in, "yes yes"},
		{true, "mode: ephemeral", in, "no no"},
	} {
		cfg := load(t, "", c.session, c.route)
		if c.clustered {
			cfg.Cluster = &config.Cluster{}
		}
		if route := Analyze(cfg).Routes[0]; fmt.Sprint(route.PowerCut, " ", route.HostLoss) != c.want {
			t.Errorf("%+v: got %+v", c, route)
		}
	}
}

func TestWarnings(t *testing.T) {
	const old, unmarked, sharedIn = "protocol: 3.1.1", "loop_mark: false", "from: a, to: local, filter: $share/g/x/#"
	for _, c := range []struct {
		top, session string
		routes       []string
		want         string
	}{
		{"", "", []string{sharedIn, out}, ""},
		{"", old, []string{in, out}, "3.1.1"},
		{"", old, []string{in, out + ", add_prefix: up/"}, ""},
		{"", old, []string{in, "from: local, to: a, filter: up/+/1, strip_prefix: up/"}, "loop"},
		{"", old, []string{in, "from: local, to: a, filter: up/#, strip_prefix: up/y/, add_prefix: x"}, "loop"},
		{"", old, []string{out, "from: b, to: local, filter: x/#"}, ""},
		{"", unmarked, []string{in, out}, ""},
		{"", unmarked, []string{sharedIn, out}, "shared filter"},
		{"", unmarked, []string{out, "from: a2, to: local, filter: x/#"}, "span sessions"},
		{"", "mode: exclusive", []string{in}, "on_no_subscriber: dead_letter"},
		{"", "mode: exclusive", []string{in + ", on_no_subscriber: dead_letter", across}, ""},
		{"", "mode: exclusive", []string{out}, "a standby accepts"},
		{"", "mode: exclusive", []string{"from: b, to: a, filter: x/#"}, "a standby accepts"},
		{"broker: {listeners: [{address: ':1883'}]}", "", nil, "admits nobody"},
		{"", "", []string{"from: local, to: a, filter: $SYS/#"}, "under $SYS"},
		{"", "", []string{"from: local, to: a, filter: $SYS/#, add_prefix: edge/"}, ""},
		{"broker: {listeners: [{address: '127.0.0.1:1883', proxy_protocol: [127.0.0.1]}]}", "", nil, "from its load balancer too"},
		{"", "lease_ttl: 5s", nil, "no effect"},
	} {
		got := strings.Join(Analyze(load(t, c.top, c.session, c.routes...)).Warnings, "\n")
		if !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestLogNamesEachSettingOnce(t *testing.T) {
	var logged strings.Builder
	logger := hclog.New(&hclog.LoggerOptions{Output: &logged, Level: hclog.Warn})
	Log(logger, config.Default())
	Log(logger, load(t, "", "mode: ephemeral", in, across))
	if got := logged.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, `setting="mode: ephemeral" routes="r0, r1"`) {
		t.Errorf("logged %q", got)
	}
}
