package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/text/encoding/unicode"

	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const cloud = "sessions:\n  - name: cloud\n    url: mqtt://broker.example\n    client_id: edge\n"

// parse loads text as /site/h.yaml, with only the given environment.
func parse(text string, environ ...string) (*Config, error) {
	return newLoader("/site/h.yaml", environ).load([]byte(text))
}

func mustParse(t *testing.T, text string, environ ...string) *Config {
	t.Helper()
	c, err := parse(text, environ...)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	c.sources = nil
	return c
}

func expect[Value any](t *testing.T, what string, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func TestDefaults(t *testing.T) {
	want := DefaultIn("/site/data")
	want.Path = "/site/h.yaml"
	for _, text := range []string{"{}", "broker:\nroutes:\nsessions: []", `{"Durability": {"DataDir": null}, "data_dir": ""}`} {
		expect(t, text, mustParse(t, text), want)
	}
	expect(t, "log folder", want.Durability.DataDir, "/site/data/mqttwal")
	c, err := newLoader("", []string{"HOLDFAST_LOG_LEVEL=debug"}).load(nil)
	want = Default()
	want.Log.Level, want.sources = "debug", sources{}
	expect(t, "error with no file", err, nil)
	expect(t, "no file", c, want)
}

func TestValues(t *testing.T) {
	c := mustParse(t, `
node_id: 0123
data_dir: ../state
broker: {session_ttl: 0, message_ttl: 2147483647, retained_ttl: -1, max_offline_messages: 0, allow_anonymous: false}
archive: {exclude_topics: [a/#, "#"], exclude_headers: trace, flush_interval: 1m 30 s}
sessions:
  - &base {name: a, url: "MQTTS://me:p%40ss@host", client_id: 1e3, session_expiry: unlimited, max_publish_rate: 0.5}
  - {name: b, client_id: no, <<: *base, session_expiry: 7d}
  - {name: rabbit, url: amqp://host/%2f}
routes:
  - {name: r, from: A, filter: $share/g/x/#, to: Local, qos: 0, on_no_subscriber: dead_letter}
`)
	expect(t, "text that looks like a number", []string{c.NodeID, c.Sessions[0].ClientID, c.Sessions[1].ClientID}, []string{"0123", "1e3", "no"})
	expect(t, "relative path", c.Archive.Path, "/state/archive.db")
	expect(t, "times to live", []time.Duration{c.Broker.SessionTTL, c.Broker.MessageTTL, c.Broker.RetainedTTL},
		[]time.Duration{Immediately, 2147483647 * time.Second, 0})
	expect(t, "explicit zero", c.Broker.MaxOfflineMessages, 0)
	expect(t, "anonymous", c.Broker.AdmitsAnonymous(c.Broker.Listeners[0]), false)
	expect(t, "lists", [][]string{c.Archive.ExcludeTopics, c.Archive.ExcludeHeaders}, [][]string{{"a/#", "#"}, {"trace"}})
	expect(t, "compound duration", c.Archive.FlushInterval, 90*time.Second)
	a, b, rabbit := c.Sessions[0], c.Sessions[1], c.Sessions[2]
	expect(t, "credentials in a URL", []string{a.URL, a.Username, a.Password.Reveal()}, []string{"mqtts://host", "me", "p@ss"})
	expect(t, "TLS by scheme", []bool{a.TLS != nil, rabbit.TLS != nil}, []bool{true, false})
	expect(t, "expiry", []time.Duration{a.SessionExpiry, b.SessionExpiry}, []time.Duration{NeverExpires, 168 * time.Hour})
	expect(t, "merged key", b.MaxPublishRate, 0.5)
	expect(t, "AMQP", []string{rabbit.URL, string(rabbit.Mode)}, []string{"amqp://host/%2f", "ephemeral"})
	r := c.RoutesFrom("a")[0]
	expect(t, "route", fmt.Sprint(r.To, r.QoS, r.ParkUnheard), "local0 true")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "node_id: münchen\ndurability:\n  enabled: true\n  fsync_policy: always\n  fsync_interval_ms: 20\n  max_disk_bytes: 10000000\n"
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, _ := unicode.UTF16(order, mark).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
		return text
	}
	const inJSON = "{\n\t\"NodeId\": \"m\\u00fcnchen\",\n\t\"Durability\": {\"Enabled\": true, \"FsyncPolicy\": \"Always\",\n\t\"FsyncIntervalMs\": 20, \"MaxDiskBytes\": 1e7}}"
	for name, text := range map[string]string{
		"byte-order mark": "\ufeff" + clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16LE":        utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":        utf16(unicode.BigEndian, unicode.UseBOM),
		"upper case":      strings.ReplaceAll(strings.ToUpper(clean), "MÜNCHEN", "münchen"),
		"dashes":          strings.ReplaceAll(clean, "_", "-"),
		"quoted":          strings.NewReplacer("true", `"True"`, "20", `'20'`).Replace(clean),
		"units":           strings.NewReplacer("10000000", "10 MB", "20", "20 ms", "true", "yes").Replace(clean),
		"no-break space":  strings.ReplaceAll(clean, "10000000", "10\u00a0mb"),
		"from a web page": strings.NewReplacer(" ", "\u00a0", "\n", "\u00a0\n").Replace(clean),
		"JSON comments":   "// site\n" + strings.Replace(inJSON, ",\n", ", // a \"note\"\n/* more\n*/", 1),
		"underscores":     strings.ReplaceAll(clean, "10000000", "10_000_000"),
		"document marks":  "---\n" + clean + "---\n",
		"JSON":            inJSON,
		"JSON with mark":  "\ufeff" + inJSON,
		"trailing comma":  strings.Replace(inJSON, "}}", ",},}", 1),
	} {
		expect(t, name, mustParse(t, text), mustParse(t, clean))
	}
	expect(t, "surrogate pair", mustParse(t, `{"node_id": "\ud83d\ude00\/"}`).NodeID, "😀/")
	expect(t, "no comment in a string", mustParse(t, `{"node_id": "a // b /* c */"}`).NodeID, "a // b /* c */")
}

func TestCorefluxBlock(t *testing.T) {
	got := mustParse(t, `{"Durability": {"Enabled": true, "FsyncPolicy": "interval", "FsyncIntervalMs": 25, "Codec": "json",
		"DataDir": "wal", "MaxSegmentBytes": 65536, "CheckpointEveryAppends": 7}}`).Durability
	want := Default().Durability
	want.FsyncIntervalMs, want.Codec, want.DataDir, want.MaxSegmentBytes, want.CheckpointEveryAppends = 25, "json", "/site/wal", 65536, 7
	expect(t, "block", got, want)

	const file = `{"Durability": {"Enabled": false, "FsyncPolicy": "interval", "FsyncIntervalMs": 1, "Codec": "binary", "DataDir": "x"}}`
	want = Default().Durability
	want.FsyncPolicy, want.FsyncIntervalMs, want.Codec, want.DataDir = "always", 9, "json", "/wal"
	for _, prefix := range []string{"HOLDFAST_DURABILITY_", "COREFLUX_DURABILITY_", "holdfast_Durability_"} {
		for _, on := range []string{"1", "true", "TRUE", "tRuE"} {
			c := mustParse(t, file, prefix+"ENABLED="+on, prefix+"FSYNC=always", prefix+"FSYNC_INTERVAL_MS=9", prefix+"CODEC=JSON", prefix+"DATA_DIR=/wal")
			expect(t, prefix+on, c.Durability, want)
		}
	}
	c := mustParse(t, "{}", "HOLDFAST_DURABILITY_CODEC=binary", "COREFLUX_DURABILITY_CODEC=json", "COREFLUX_LOG_LEVEL=debug")
	expect(t, "own prefix first", []string{c.Durability.Codec, c.Log.Level}, []string{"binary", "info"})
}

func TestEnvironment(t *testing.T) {
	host, _ := os.Hostname()
	c := mustParse(t, `
node_id: $${kept}$x # ${NOT_READ}
sessions:
  - {name: a, url: mqtt://a, client_id: ${HOSTNAME}-1, password: ${HOLDFAST_SESSIONS_SECRET}, username: ${WHO:-nobody}}
  - {name: far-b, url: mqtt://b, client_id: b, password_file: /missing}
`, "HOLDFAST_SESSIONS_SECRET=a: #b\n${c}", "HOLDFAST_SESSIONS_0_KEEPALIVE=5s", "HOLDFAST_SESSIONS_FAR_B_PASSWORD=p",
		"HOLDFAST_BROKER_LISTENERS_0_ADDRESS=:1", "HOLDFAST_ARCHIVE_EXCLUDE_TOPICS=a,b", "HOLDFAST_DATA_DIR=/d", "HOLDFAST_LOG_LEVEL=",
		"HOLDFAST_BIN=x", "HOLDFAST_BROKER_SERVICE_HOST=x", "HOLDFAST_BROKER_PORT_1883_TCP=x")
	a, b := c.Sessions[0], c.Sessions[1]
	expect(t, "variables", []string{c.NodeID, a.ClientID, a.Password.Reveal(), a.Username}, []string{"${kept}$x", host + "-1", "a: #b\n${c}", "nobody"})
	expect(t, "by index", []time.Duration{a.Keepalive, b.Keepalive}, []time.Duration{5 * time.Second, 30 * time.Second})
	expect(t, "by name", []string{b.Password.Reveal(), b.PasswordFile}, []string{"p", ""})
	expect(t, "listeners", c.Broker.Listeners, []Listener{{Address: ":1"}})
	expect(t, "list", c.Archive.ExcludeTopics, []string{"a", "b"})
	expect(t, "derived path", c.Admin.TokenFile, "/d/admin.token")

	_, err := parse("{}", "HOLDFAST_DURABILITY_ENABLED=maybe", "HOLDFAST_DURABILTY_CODEC=json", "HOLDFAST_BROKER_COLOUR=red")
	for _, want := range []string{"$HOLDFAST_DURABILITY_ENABLED: durability.enabled", "did you mean HOLDFAST_DURABILITY_CODEC?", "$HOLDFAST_BROKER_COLOUR"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("no %q in %v", want, err)
		}
	}
}

func TestSecretsStayHidden(t *testing.T) {
	c := mustParse(t, cloud+"    password: hunter2\n")
	encoded, err := json.Marshal(c)
	expect(t, "JSON error", err, nil)
	hidden := struct{ config Config }{*c} // fmt cannot call methods through an unexported field
	shown := string(encoded)
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
		shown += fmt.Sprintf(verb+verb+verb, c, hidden, c.Sessions[0].Password)
	}
	for _, line := range []string{
		"password: *hunter2", "password: !hunter2 x", "password: [hunter2]", "password: {hunter2}", "password: a${hunter2", "pasword: hunter2",
		"password:hunter2", "tls: {key_file:hunter2}", `password: "hunter2`, "password: @hunter2",
	} {
		_, err := parse(cloud + "    " + line + "\n")
		expect(t, line+" fails", err != nil, true)
		shown += fmt.Sprintln(err)
	}
	for _, url := range []string{"mqtt://u:hunter2@h:x", "mqtt://u:hunter2/@h", "ws://u:1/hunter2@h", "mqqt://u:hunter2@h", "u:hunter2@h"} {
		_, err := parse(strings.Replace(cloud, "mqtt://broker.example", url, 1))
		expect(t, url+" fails", err != nil, true)
		shown += fmt.Sprintln(err)
	}
	if strings.Contains(shown, "hunter2") {
		t.Errorf("the secret shows in:\n%s", shown)
	}
}

func TestReferencedFiles(t *testing.T) {
	dir, authority := t.TempDir(), testenv.NewAuthority(t)
	path, secret, id := filepath.Join(dir, "h.yaml"), filepath.Join(dir, "secret"), authority.Issue("edge")
	testenv.WriteFile(t, secret, "\ufeff s3 \r\n")
	testenv.WriteFile(t, path, strings.Replace(cloud, "mqtt:", "mqtts:", 1)+
		fmt.Sprintf("    password_file: secret\n    tls: {ca_file: %s, cert_file: %s, key_file: %s, alpn: [mqtt]}\n", authority.File, id.CertFile, id.KeyFile))
	load := func() *Config {
		c, err := Load(path)
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	first := load()
	expect(t, "secret", first.Sessions[0].Password.Reveal(), " s3 ")
	expect(t, "files", len(first.Files()), 5)
	expect(t, "loaded twice", load(), first)

	replace := func(to, from string) { expect(t, "rename", os.Rename(from, to), nil) }
	next := authority.Issue("next")
	replace(id.CertFile, next.CertFile)
	if _, err := Load(path); !strings.Contains(fmt.Sprint(err), "replace both files together") {
		t.Errorf("half a rotation: %v", err)
	}
	client, err := first.Sessions[0].TLS.Client(first.Sessions[0].URL)
	expect(t, "a loaded config keeps its certificate", err, nil)
	expect(t, "client", []string{client.Certificates[0].Leaf.Subject.CommonName, client.NextProtos[0]}, []string{"edge", "mqtt"})
	replace(id.KeyFile, next.KeyFile)
	rotated := load()
	expect(t, "rotation shows", []bool{reflect.DeepEqual(first.Sessions, rotated.Sessions), first.Fingerprint() == rotated.Fingerprint()}, []bool{false, false})

	_, err = Load(filepath.Join(dir, "missing.yaml"))
	expect(t, "missing file", errors.As(err, new(Problems)), true)
}

func TestLocateSurvivesErrors(t *testing.T) {
	const good = "data_dir: /d\nadmin:\n  listen: 127.0.0.1:7\n"
	path := filepath.Join(t.TempDir(), "h.yaml")
	for _, text := range []string{
		good + "colour: red\nnode_id: ${UNSET_VARIABLE}", "routes: [\n" + good, good + "sessions:\n  - name: \"clo", good + "}{ junk\n",
		`{"data_dir": "/d", "admin": {"listen": "127.0.0.1:7"}, "routes": [{"na`,
	} {
		testenv.WriteFile(t, path, text)
		expect(t, text, Locate(path).Admin, Admin{Listen: "127.0.0.1:7", TokenFile: "/d/admin.token"})
	}
}

func TestRestartKeys(t *testing.T) {
	running := mustParse(t, "{}")
	for text, want := range map[string][]string{
		cloud + "log: {level: debug}\nbroker: {max_queued_messages: 5}": nil,
		"durability: {codec: json}\nadmin: {listen: ':1'}":              {"admin.listen", "durability.codec"},
		"broker: {listeners: [{address: ':1'}]}":                        nil,
		"broker: {listeners: []}":                                       nil,
	} {
		expect(t, text, RestartKeys(running, mustParse(t, text)), want)
	}
	withTLS, rotated := Default(), Default()
	withTLS.Admin.TLS.CertFile, rotated.Admin.TLS.CertFile = "a", "b"
	expect(t, "TLS turned on", RestartKeys(Default(), withTLS), []string{"admin.tls"})
	expect(t, "another certificate", RestartKeys(withTLS, rotated), nil)
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{cloud, `{"broker": {"max_packet_size": "1 MB"}}`, "log: &a {<<: *a, level: ${X:-info}}", "archive:\n  exclude_topics:\n  - #"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// Without readFiles, so that the fuzzer's paths are never opened.
		l := newLoader("/site/h.yaml", nil)
		l.lenient = true
		l.check(l.build([]byte(text)))
		for _, p := range l.problems {
			if p.Source != "/site/h.yaml" || p.Message == "" {
				t.Errorf("a problem lacks its file or message: %+v", p)
			}
		}
	})
}
