package access

import (
	"crypto/tls"
	"fmt"
	"os"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

const aliceReadsOpen = "user alice\ntopic read plant/#\ntopic deny plant/secret\npattern write devices/%u/%c\n"

func TestReadsAndWrites(t *testing.T) {
	s := startSite(t, secured, aliceReadsOpen)
	admin, alice := s.connect(as("admin")).Subscribe("devices/#", 1), s.connect(as("alice")).Subscribe("#", 1)
	expectRefused(t, alice, "plant/open")
	expectRefused(t, alice, "devices/bob/alice")
	alice.Publish("devices/alice/alice", "own topic")
	admin.ExpectPayloads("own topic")
	admin.Publish("plant/secret", "denied")
	admin.Publish("office", "unlisted")
	admin.Publish("plant/open", "allowed")
	alice.ExpectPayloads("allowed")
}

func TestRetainedMessages(t *testing.T) {
	s := startSite(t, secured, aliceReadsOpen)
	admin, alice := s.connect(as("admin")), s.connect(as("alice"))
	for _, topic := range []string{"plant/secret", "plant/open"} {
		admin.Send(&paho.Publish{Topic: topic, Payload: []byte(topic), QoS: 1, Retain: true})
	}
	if code, _ := alice.TrySend(&paho.Publish{Topic: "plant/open", QoS: 1, Retain: true}); code != notAuthorized {
		t.Errorf("clearing a retained message gave %#x", code)
	}
	alice.Subscribe("plant/#", 1)
	admin.Publish("plant/last", "last")
	alice.ExpectPayloads("plant/open", "last")
}

func TestWills(t *testing.T) {
	s := startSite(t, secured, aliceReadsOpen)
	admin := s.connect(as("admin")).Subscribe("#", 1)
	for _, topic := range []string{"plant/open", "devices/alice/alice"} {
		options := as("alice")
		options.Adjust = func(c *paho.Connect) { c.WillMessage = &paho.WillMessage{Topic: topic, Payload: []byte(topic), QoS: 1} }
		if alice, err := rig.Dial(t, s.Address, options); err == nil { // a forbidden will may be refused at once
			alice.Drop()
		}
	}
	admin.ExpectPayloads("devices/alice/alice")
}

func TestASharedMessageGoesToAMemberThatMayReadIt(t *testing.T) {
	s := startSite(t, secured, aliceReadsOpen)
	alice := s.connect(as("alice")).Subscribe("$share/g/plant/secret", 1).Subscribe("plant/last", 1)
	admin := s.connect(as("admin")).Subscribe("$share/g/plant/secret", 1)
	for _, payload := range []string{"1", "2", "3", "4"} {
		admin.Publish("plant/secret", payload)
	}
	admin.Publish("plant/last", "last")
	admin.ExpectPayloads("1", "2", "3", "4")
	alice.ExpectPayloads("last")
}

func TestAnotherUserInheritsNoQueue(t *testing.T) {
	s := startSite(t, secured, "user alice\ntopic #\nuser bob\ntopic #\n")
	alice, bob := as("alice"), as("bob")
	alice.Persistent, bob.Persistent, bob.ID = true, true, alice.ID
	s.connect(alice).Subscribe("mail", 1).Close()
	s.connect(as("admin")).Publish("mail", "for alice")
	s.Kill()
	s.Start()
	other, err := rig.Dial(t, s.Address, bob)
	if err != nil { // refused, so the session is still alice's
		s.connect(alice).ExpectPayloads("for alice")
		return
	}
	defer other.Close()
	other.Subscribe("last", 1).Publish("last", "last")
	other.ExpectPayloads("last")
}

func TestACLReloadKeepsClientsAndCoversQueuedMessages(t *testing.T) {
	s := startSite(t, secured, "user alice\ntopic a\nuser bob\ntopic a\n")
	absent := as("bob")
	absent.Persistent = true
	s.connect(absent).Subscribe("+", 1).Close()
	admin, alice := s.connect(as("admin")), s.connect(as("alice")).Subscribe("+", 1)
	admin.Publish("a", "before")
	alice.ExpectPayloads("before")
	s.writeACL("user alice\ntopic b\nuser bob\ntopic b\n")
	s.MustRun("reload")
	expectRefused(t, alice, "a")
	admin.Publish("a", "withdrawn")
	alice.Publish("b", "granted")
	alice.ExpectPayloads("before", "granted")
	s.connect(absent).ExpectPayloads("granted")
}

func TestCertificatesNameUsersAndRotate(t *testing.T) {
	authority, address := testenv.NewAuthority(t), testenv.FreeAddress(t)
	server := authority.Issue("first")
	startSite(t, fmt.Sprintf(`
broker:
  acl_file: acl
  listeners:
    - address: %s
      use_identity_as_username: true
      tls: {cert_file: %s, key_file: %s, client_ca_file: %s}
`, address, server.CertFile, server.KeyFile, authority.File), "pattern devices/%u")
	trusted := authority.ClientTLS(authority.Issue("pump"))
	pump := rig.Connect(t, address, rig.ClientOptions{ID: "c", Username: "admin", TLS: trusted}).Subscribe("#", 1)
	expectRefused(t, pump, "devices/valve")
	for _, untrusted := range []*tls.Config{authority.ClientTLS(), authority.ClientTLS(testenv.NewAuthority(t).Issue("pump"))} {
		if _, err := rig.Dial(t, address, rig.ClientOptions{ID: "other", TLS: untrusted}); err == nil {
			t.Error("a client without a trusted certificate got in")
		}
	}

	next := authority.Issue("second")
	for from, to := range map[string]string{next.CertFile: server.CertFile, next.KeyFile: server.KeyFile} {
		if err := os.Rename(from, to); err != nil {
			t.Fatal(err)
		}
	}
	testenv.Eventually(t, "the new certificate is served", func() bool {
		conn, err := tls.Dial("tcp", address, trusted)
		if err != nil {
			return false
		}
		defer func() { _ = conn.Close() }()
		return conn.ConnectionState().PeerCertificates[0].Subject.CommonName == "second"
	})
	pump.Publish("devices/pump", "still connected")
	pump.ExpectPayloads("still connected")
}
