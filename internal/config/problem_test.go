package config

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func route(keys string) string { return cloud + "routes:\n  - {name: r, " + keys + "}\n" }

func session(keys string) string { return "sessions:\n  - {name: s, " + keys + "}\n" }

func store(keys string) string { return "stores:\n  managed_subscriptions: {" + keys + "}\n" }

// Each case has exactly one error, which starts at the given line and key and holds the advice.
func TestErrors(t *testing.T) {
	const in, out, mqtt = "from: cloud, to: local, filter: a", "from: local, to: cloud, filter: a", "url: mqtt://h, client_id: c"
	const onceToS = "routes: [{name: r, from: local, to: s, filter: a, exactly_once: true}]"
	for _, c := range []struct{ text, where, advice string }{
		{"", "", "empty"},
		{"# nothing\n", "", "empty"},
		{"```yaml\nlog: {}\n```", "1", "remove the ```"},
		{"just text", "1", "key: value"},
		{"log: {}\n---\nlog: {}", "3", "second YAML document"},
		{"log:\n  level: info\n\tformat: text", "3", "not tabs"},
		{"log:\n  level: info\n  format: text\n bad: 1\nnode_id: a", "4", "indentation"},
		{"{\n\"log\": {\n\"level\": \"info\"\n\"format\": \"text\"}}", "4", "not valid JSON"},
		{"log: {}\nnode_id: m\xfcnchen", "2", "UTF-8"},
		{"\ndurabilty: {}", "2: durabilty", `did you mean "durability"?`},
		{"{\n\"broker\": {\n\"MaxPaketSize\": 1}}", "3: broker.MaxPaketSize", `"max_packet_size"`},
		{"durability:\nfsync_policy: always", "2: fsync_policy", "belongs under durability"},
		{"durability.codec: json", "1: durability.codec", "unknown key"},
		{"log: {colour: red}", "1: log.colour", "one of level, format"},
		{"data_dir: a\nDataDir: b", "2: data_dir", "also on line 1"},
		{"{\"node_id\": \"a\",\n\"node_id\": \"b\"}", "2: node_id", "duplicate"},
		{"node_id: ${NOPE}", "1: node_id", "NOPE is not set"},
		{"node_id: “a”", "1: node_id", "typographic"},
		{"node_id:", "1: node_id", "no value"},
		{"node_id: [a]", "1: node_id", "one value"},
		{"routes: {name: a}", "1: routes", "a list"},
		{"archive:\n  exclude_headers: #", "2: archive.exclude_headers[0]", "unquoted #"},
		{"archive:\n  exclude_topics:\n  - a\n  - #\n", "4: archive.exclude_topics[1]", "unquoted #"},
		{"archive:\n  exclude_topics:\n  - a/#/b", "3: archive.exclude_topics[0]", "last level"},
		{"archive: {flush_interval: 30}", "1: archive.flush_interval", "30s"},
		{"archive: {flush_interval: 0s}", "1: archive.flush_interval", "at least 1ms"},
		{"archive: {flush_interval: 1h30}", "1: archive.flush_interval", "not a duration"},
		{"archive: {batch_size: 0123}", "1: archive.batch_size", "leading zeros"},
		{"archive: {batch_size: 1.000}", "1: archive.batch_size", "two ways"},
		{"archive:\n  batch_size: 1,000", "2: archive.batch_size", "two ways"},
		{"archive: {batch_size: 1.5}", "1: archive.batch_size", "whole number"},
		{"archive: {enabled: maybe}", "1: archive.enabled", "true nor false"},
		{"admin: {listen: 9883}", "1: admin.listen", "host:port"},
		{"broker: {max_packet_size: 10M}", "1: broker.max_packet_size", "MiB"},
		{"broker: {max_packet_size: 1GiB}", "1: broker.max_packet_size", "at most"},
		{"broker: {max_connections: 99999999999999999999}", "1: broker.max_connections", "too large"},
		{"broker: {max_offline_messages: -5}", "1: broker.max_offline_messages", "negative"},
		{"broker: {message_ttl: 2147483648}", "1: broker.message_ttl", "2147483647"},
		{"broker: {message_ttl: 0}", "1: broker.message_ttl", "unlimited"},
		{"broker: {session_ttl: -2}", "1: broker.session_ttl", "negative"},
		{"broker: {max_keepalive: 1500ms}", "1: broker.max_keepalive", "whole number of seconds"},
		{"broker: {queue_overflow: drop_olest}", "1: broker.queue_overflow", `did you mean "drop_oldest"?`},
		{"broker: {acl_file: missing}", "1: broker.acl_file", "/site/missing"},
		{"broker:\n  listeners:\n  - address: ':1'\n  - address: ':1'", "4: broker.listeners[1].address", "another port"},
		{"broker: {listeners: [{address: 127.0.0.1:9883}]}", "1: broker.listeners[0].address", "admin.listen"},
		{"broker: {listeners: [{address: ':1', use_identity_as_username: true}]}", "1: broker.listeners[0].use_identity_as_username", "client_ca_file"},
		{"durability: {max_disk_bytes: 0}", "1: durability.max_disk_bytes", "unlimited"},
		{"durability: {persist: {sessions: memory}}", "1: durability.persist.sessions", "queues: memory"},
		{store("endpoints: [a:1]"), "2: stores.managed_subscriptions.endpoints", "type: etcd"},
		{store("type: etcd"), "2: stores.managed_subscriptions.endpoints", "required"},
		{store("type: etcd, endpoints: [a:1], path: x"), "2: stores.managed_subscriptions.path", "type: bbolt"},
		{store("type: etcd, endpoints: [http://a:1], tls: {}"), "2: stores.managed_subscriptions.endpoints[0]", "https://"},
		{session("client_id: c"), "2: sessions[0].url", "required"},
		{session("url: mqtt://h"), "2: sessions[0].client_id", "required"},
		{session("url: tcp://h, client_id: c"), "2: sessions[0].url", `did you mean "mqtt"?`},
		{session("url: h:1883, client_id: c"), "2: sessions[0].url", "not a URL"},
		{session("url: mqtt://h:99999, client_id: c"), "2: sessions[0].url", "port"},
		{session(mqtt + ", tls: {server_name: h}"), "2: sessions[0].tls", "mqtts://"},
		{session(mqtt + ", amqp: {queue: q}"), "2: sessions[0].amqp", "amqp://"},
		{session(mqtt + ", protocol: 3.1"), "2: sessions[0].protocol", `"3.1.1"`},
		{session(mqtt + ", mode: exclusive, lease_ttl: 1s"), "2: sessions[0].lease_ttl", "at least 2s"},
		{session(mqtt + ", session_expiry: 3600"), "2: sessions[0].session_expiry", "no unit"},
		{session(mqtt + ", reconcile_timeout: 10s"), "2: sessions[0].reconcile_timeout", "shorter than unmatched_grace"},
		{session(mqtt + ", unmatched_grace: 1h"), "2: sessions[0].unmatched_grace", "raise the timeout"},
		{session(mqtt + ", barrier_topic: a/+"), "2: sessions[0].barrier_topic", "wildcards"},
		{session(mqtt + ", password: a, password_file: b"), "2: sessions[0].password_file", "only one"},
		{session("url: amqp://h, ack_after: write"), "2: sessions[0].ack_after", "MQTT session"},
		{cloud + "  - {name: Cloud, url: mqtt://h, client_id: c}", "5: sessions[1].name", "twice"},
		{cloud + "  - {name: local, url: mqtt://h, client_id: c}", "5: sessions[1].name", "local broker"},
		{cloud + "  - {name: b, url: mqtt://BROKER.example:1883, client_id: edge}", "5: sessions[1].client_id", "same URL"},
		{cloud + "routes:\n  - name: r\n    from: cloud\n    to: local\n    filter: #\n", "9: routes[0].filter", "unquoted #"},
		{route("from: cloud, to: local"), "6: routes[0].filter", "required"},
		{route("from: clod, to: local, filter: a"), "6: routes[0].from", `did you mean "cloud"?`},
		{route("from: local, to: local, filter: a"), "6: routes[0].to", "name a session"},
		{route(in + "+"), "6: routes[0].filter", "whole level"},
		{route("from: local, to: cloud, filter: $share/g/a"), "6: routes[0].filter", "cannot be shared"},
		{route(in + ", qos: 257"), "6: routes[0].qos", "at most 2"},
		{route(in + ", overflow: reject"), "6: routes[0].overflow", "route to a session"},
		{route(in + ", message_ttl: 1h"), "6: routes[0].message_ttl", "route to a session"},
		{route(out + ", on_no_subscriber: drop"), "6: routes[0].on_no_subscriber", "route to local"},
		{route(in + ", qos: 0, min_qos: 1"), "6: routes[0].min_qos", "above qos"},
		{route(in + ", order: live_first"), "6: routes[0].order", "route to a session"},
		{route(in + `, topic: "b/{1}"`), "6: routes[0].topic", "has 0"},
		{route(in + ", topic: b, add_prefix: c/"), "6: routes[0].add_prefix", "with topic"},
		{route(in + ", exclude: [a+]"), "6: routes[0].exclude[0]", "whole level"},
		{route(in + ", exclude: [$share/g/a]"), "6: routes[0].exclude[0]", "shared"},
		{route(in + ", exclude: [+]"), "6: routes[0].exclude[0]", "every topic"},
		{route(in + ", exactly_once: true, qos: 1"), "6: routes[0].qos", "qos: 2"},
		{route(out+", exactly_once: true") + "durability: {enabled: false}", "6: routes[0].exactly_once", "durability.enabled"},
		{route(in+", exactly_once: true") + "durability: {persist: {queues: memory}}", "6: routes[0].exactly_once", "durability.persist"},
		{session(mqtt+", max_qos: 1") + onceToS, "3: routes[0].exactly_once", "max_qos"},
		{session("url: amqp://h") + onceToS, "3: routes[0].exactly_once", "AMQP"},
		{session(mqtt+", mode: ephemeral") + onceToS, "3: routes[0].exactly_once", "ephemeral"},
		{session(mqtt+", mode: exclusive") + onceToS, "3: routes[0].exactly_once", "exclusive"},
		{route(in + ", add_prefix: x/#"), "6: routes[0].add_prefix", "plain text"},
		{route(in + ", strip_prefix: a"), "6: routes[0].strip_prefix", "empty topic"},
		{session("url: amqp://h") + "routes: [{name: r, from: s, to: local, filter: a}]", "3: routes[0].from", "destination"},
	} {
		_, err := parse(c.text)
		problems, _ := errors.AsType[Problems](err)
		start := strings.TrimSuffix("/site/h.yaml:"+c.where, ":") + ": "
		if len(problems) != 1 || !strings.HasPrefix(err.Error(), start) || !strings.Contains(problems[0].Message, c.advice) {
			t.Errorf("%q\n got %v\nwant %s... %s", c.text, err, start, c.advice)
		}
	}
}

func TestAllErrorsAtOnceInFileOrder(t *testing.T) {
	_, err := parse("routes:\n  - {name: r, from: x, to: local, filter: a}\nlog: {level: loud}\ncolour: red\nbroker: {acl_file: missing}\n")
	problems, _ := errors.AsType[Problems](err)
	var got []string
	for _, p := range problems {
		got = append(got, fmt.Sprint(p.Line, " ", p.Key))
	}
	expect(t, "problems", got, []string{"2 routes[0].from", "3 log.level", "4 colour", "5 broker.acl_file"})
}

func TestKeysWithNoEffectAreNamed(t *testing.T) {
	for text, want := range map[string][]string{
		cloud + "    lease_ttl: 15s\n":                                      nil,
		cloud + "    lease_ttl: 5s\n":                                       {"sessions[0].lease_ttl"},
		cloud + "    protocol: 3.1.1\n    session_expiry: 1h\n":             {"sessions[0].session_expiry"},
		route("from: local, to: cloud, filter: a, overflow: drop_oldest"):   {"routes[0].overflow"},
		route("from: local, to: cloud, filter: a/+/c, strip_prefix: a/b/"):  nil,
		route("from: local, to: cloud, filter: a/+/c, strip_prefix: a/b/d"): {"routes[0].strip_prefix"},
	} {
		var got []string
		for _, warning := range mustParse(t, text).Warnings {
			got = append(got, warning.Key)
		}
		expect(t, text, got, want)
	}
}
