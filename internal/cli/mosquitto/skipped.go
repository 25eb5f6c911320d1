package mosquitto

import (
	"cmp"
	"regexp"
	"strings"
)

// reasons explains the options that have no equivalent. The first pattern that matches counts.
var reasons = []struct {
	keys   *regexp.Regexp
	reason string
}{
	{option("persistence.*|retained_persistence|autosave.*"), "Holdfast logs every change under data_dir; see durability"},
	{option("log_.*|connection_messages|websockets_log_level"), "Holdfast logs to standard error; see log.level and log.format"},
	{option("pid_file|user"), "leave this to the service manager"},
	{option("(auth|plugin)_opt_.*|auth_plugin_deny_special_chars"), "its plugin is not carried over"},
	{option("psk_.*|bridge_psk|bridge_identity"), "TLS with pre-shared keys is not supported; use certificates"},
	{option("cafile|crlfile"), "it has no effect without require_certificate true"},
	{option("capath|bridge_capath"), "join the folder's certificates into one file, and name it under tls"},
	{option("bridge_(certfile|keyfile|alpn|ciphers.*|tls_version)"), "it has no effect without bridge_cafile"},
	{option("ciphers.*|tls_version|use_(identity|subject)_as_username"), "it has no effect without certfile"},
	{option("dhparamfile"), "Holdfast exchanges keys on elliptic curves, which need no parameters"},
	{option("bridge_insecure"), "the upstream's name is always verified; set tls.server_name to the one in its certificate"},
	{option("bind_interface"), "write the interface's address in the listener; without one it stays on 127.0.0.1"},
	{option("notification.*"), "it has no effect with notifications false"},
	{option("local_.*"), "a route needs no client on the local broker, and its outbox outlasts every outage"},
	{option("start_type|idle_timeout|threshold"), "a session stays connected, and reconnects with backoff"},
	{option("round_robin"), "a session always tries its first address first"},
	{option("bridge_attempt_unsubscribe"), "the ledger decides which filters are unsubscribed"},
	{option("max_queued_bytes|max_inflight_bytes|memory_limit"), "queues are on disk; see durability.max_disk_bytes, and max_queued_bytes on a route"},
	{option("upgrade_outgoing_qos"), "it became min_qos on the routes to upstreams; a local subscriber gets no more than the publisher's QoS"},
	{option("allow_duplicate_messages"), "a client gets one copy however many of its subscriptions match"},
	{option("retry_interval"), "Mosquitto has ignored it since 1.5; set broker.retry_interval if you want resends"},
	{option("include_dir"), "Mosquitto reads it only in the main file"},
}

func option(pattern string) *regexp.Regexp { return regexp.MustCompile("^(" + pattern + ")$") }

var secretOption = option(".*(pass|secret|token|_opt_).*|bridge_psk")

func reasonFor(key string) string {
	for _, r := range reasons {
		if r.keys.MatchString(key) {
			return r.reason
		}
	}
	return "Holdfast has no such setting"
}

func (im *importer) skipped() []Skipped {
	list := []Skipped{}
	for _, d := range im.all {
		if d.carried {
			continue
		}
		value := d.value
		if secretOption.MatchString(d.key) && !strings.HasSuffix(d.key, "password_file") && !strings.HasSuffix(d.key, "acl_file") ||
			strings.HasPrefix(d.key, "address") && strings.Contains(value, "@") {
			value = "[redacted]"
		}
		list = append(list, Skipped{File: d.file, Line: d.line, Text: d.key + " " + value, Reason: cmp.Or(d.reason, reasonFor(d.key)), Undecided: d.undecided})
	}
	return list
}
