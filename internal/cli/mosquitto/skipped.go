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
	{option("persistence.*|autosave.*"), "Holdfast logs every change under data_dir, and does not read Mosquitto's database; see durability"},
	{option("log_.*|connection_messages|websockets_log_level"), "Holdfast logs to standard error; see log.level and log.format"},
	{option("pid_file|user"), "leave this to the service manager"},
	{option("(auth_|global_)?plugin.*|auth_opt_.*"), "plugins are not supported, and the checks that this one made are gone; use password_file and acl_file"},
	{option("psk_.*|bridge_psk|bridge_identity"), "TLS with pre-shared keys is not supported; use certificates"},
	{option("cafile|use_identity_as_username"), "it has no effect without require_certificate true"},
	{option("capath|bridge_capath"), "join the folder's certificates into one file, and name it under tls"},
	{option("bridge_(certfile|keyfile|alpn)"), "it has no effect without bridge_cafile"},
	{option("crlfile"), "revocation lists are not read, so revoked certificates get in; deny them with the ACL file"},
	{option("ciphers.*|dhparamfile|(bridge_)?tls_.*"), "Holdfast speaks TLS 1.2 and 1.3 with Go's cipher suites"},
	{option("bridge_insecure"), "the upstream's name is always verified; set tls.server_name to the one in its certificate"},
	{option("bind_interface"), "write the interface's address in the listener; without one it stays on 127.0.0.1"},
	{option("mount_point|clientid_prefixes"), "clients are no longer confined by this; use the ACL file"},
	{option("notification.*"), "link state is retained on $SYS/holdfast/sessions/NAME/state; state_topic sends it upstream too"},
	{option("local_.*"), "a route needs no client on the local broker"},
	{option("start_type|idle_timeout|threshold|restart_timeout|round_robin"), "a session stays connected, and reconnects with backoff"},
	{option("bridge_attempt_unsubscribe"), "the ledger decides which filters are unsubscribed"},
	{option("max_queued_bytes|max_inflight_bytes|memory_limit"), "queues are on disk; see durability.max_disk_bytes, and max_queued_bytes on a route"},
	{option("queue_qos0_messages"), "QoS 0 is never queued for an absent client"},
	{option("include_dir"), "Mosquitto ignores it outside the main file"},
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
		if secretOption.MatchString(d.key) && d.key != "password_file" || strings.HasPrefix(d.key, "address") && strings.Contains(value, "@") {
			value = "[redacted]"
		}
		list = append(list, Skipped{File: d.file, Line: d.line, Text: d.key + " " + value, Reason: cmp.Or(d.reason, reasonFor(d.key))})
	}
	return list
}
