package importer

import (
	"bytes"
	"io"
	"net"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

const bridgeLines = `connection up
address %[1]s
restart_timeout 1 2
remote_username uplink
topic cmd/# in 1 plant/ site1/
topic telemetry/# out 1 "" site1/
`

func publishMany(client *rig.Client, topic string, count int) (payloads []string) {
	for i := range count {
		payloads = append(payloads, topic+strconv.Itoa(i))
		client.Publish(topic, payloads[i])
	}
	return payloads
}

// runGuide runs the command in the import's output that starts so.
func (s *site) runGuide(guide, start string) string {
	result := s.node.Shell(regexp.MustCompile(start + ".*").FindString(guide))
	if result.Code != 0 || result.Stdout == "" {
		s.t.Fatalf("%s failed: %s\n%s", start, result.Output(), guide)
	}
	return result.Stdout
}

func TestACutoverLosesNothing(t *testing.T) {
	t.Parallel()
	for name, more := range map[string]string{"default": "", "local client ID": "local_clientid here\n"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "persistence true\nmax_queued_messages 1000\n"+bridgeLines+more)
			s.startMosquitto()
			s.settle()
			cloud := rig.Connect(t, s.upstream.Address, rig.ClientOptions{ID: "cloud"}).Subscribe("site1/telemetry/#", 1)
			device := rig.ClientOptions{ID: "device", Persistent: true}
			rig.Connect(t, s.node.Address, device).Subscribe("plant/cmd/#", 1).Close()
			commands := publishMany(cloud, "site1/cmd/before", 50)
			s.settle()
			s.link.Down()
			sensor := rig.Connect(t, s.node.Address, rig.ClientOptions{ID: "sensor"})
			sensor.Send(&paho.Publish{Topic: "mode", Payload: []byte("eco"), QoS: 1, Retain: true, Properties: &paho.PublishProperties{ContentType: "text/plain"}})
			backlog := publishMany(sensor, "telemetry/t", 300)
			s.bridge.Stop()
			commands = append(commands, publishMany(cloud, "site1/cmd/during", 50)...)

			if result := s.node.Run("import", "mosquitto", "mosquitto.conf", "--output", "holdfast.yaml"); result.Code != 1 {
				t.Fatalf("an existing config should not be replaced: %s", result.Output())
			}
			rig.Contains(t, s.runGuide(s.importConfig(), "holdfast import mosquitto-db"), "1 retained value", "50 queued messages", "into the outbox of up")
			rig.Contains(t, s.node.Run("import", "mosquitto-db", "mosquitto.db").Stderr, "is not empty")
			s.link.Up()
			s.node.Start()
			s.settle()
			cloud.ExpectPayloads(backlog...)
			rig.Connect(t, s.node.Address, device).ExpectPayloads(commands...)
			mode := rig.Connect(t, s.node.Address, rig.ClientOptions{ID: "panel"}).Subscribe("mode", 1).WaitMessages(1)[0]
			if string(mode.Payload) != "eco" || !mode.Retain || mode.Properties.ContentType != "text/plain" || s.node.Status().DeadLetters > 0 {
				t.Errorf("retained value %v, status %+v", mode, s.node.Status())
			}
		})
	}
}

func TestACutoverWithNoDatabaseAdoptsTheUpstreamsQueue(t *testing.T) {
	t.Parallel()
	s := newSite(t, bridgeLines)
	s.startMosquitto()
	s.settle()
	s.bridge.Stop()
	s.link.Down()
	commands := publishMany(rig.Connect(t, s.upstream.Address, rig.ClientOptions{ID: "cloud"}), "site1/cmd/valve", 100)
	s.runGuide(s.importConfig(), "holdfast ledger seed")
	s.node.Start()
	device := rig.Connect(t, s.node.Address, rig.ClientOptions{ID: "device"}).Subscribe("plant/cmd/#", 1)
	s.link.Up()
	device.ExpectPayloads(commands...)
}

func importGolden(t *testing.T, version, config, acl string) *rig.Node {
	n := rig.New(t, config)
	testenv.WriteFile(t, n.Path("acl"), acl)
	n.MustRun("import", "mosquitto-db", filepath.Join(rig.Root(), "internal/cli/mosquittodb/testdata", version+".db"))
	n.Start()
	return n
}

// In the file, "b" has packet ID 2 and has had its PUBREC, and "c" has ID 3.
func TestAQoS2ExchangeGoesOnWhereItStopped(t *testing.T) {
	t.Parallel()
	conn, err := net.Dial("tcp", importGolden(t, "2.1.2", "", "").Address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(testenv.Patience))
	_, _ = io.WriteString(conn, "\x10\x10\x00\x04MQTT\x04\x00\x00\x00\x00\x04half")
	want := []byte("\x20\x02\x01\x00" + "\x62\x02\x00\x02" + "\x34\x09\x00\x04half\x00\x03c")
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got % x, %v; want % x", got, err, want)
	}
}

func TestImportedSessionsGoToTheirOwnersUnderTheACL(t *testing.T) {
	t.Parallel()
	const acl = "topic read plant/a\ntopic plant/new\nuser alice\ntopic read plant/#\n"
	for _, version := range []string{"1.6.8", "2.0.11"} { // with no user names, and with a wrong one for anon2
		n := importGolden(t, version, "broker: {acl_file: acl, allow_anonymous: true}", acl)
		rig.Connect(t, n.Address, rig.ClientOptions{ID: "sensor"}).Publish("plant/new", "new")
		anonymous := rig.Connect(t, n.Address, rig.ClientOptions{ID: "anon2", Persistent: true})
		anonymous.ExpectPayloads("one", "new")
		if version != "1.6.8" && rig.Connect(t, n.Address, rig.ClientOptions{ID: "panel", Username: "bob", Persistent: true}).Connack.SessionPresent {
			t.Error("another user has resumed alice's session")
		}
		first := rig.Connect(t, n.Address, rig.ClientOptions{ID: "panel", Username: "alice", Persistent: true}).WaitMessages(4)[0]
		if !first.Retain || *first.Properties.SubscriptionIdentifier != 7 || first.Properties.User.Get("unit") != "bar" {
			t.Errorf("%s: the first message lost something: %v", version, first)
		}
		if rig.Connect(t, n.Address, rig.ClientOptions{ID: "panel", Persistent: true}).Connack.SessionPresent {
			t.Errorf("%s: a session was claimed twice", version)
		}
	}
}
