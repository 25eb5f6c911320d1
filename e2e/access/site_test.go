// Package access tests passwords, ACLs and certificates on the built binary,
// with password files that Mosquitto's own tool wrote.
package access

import (
	"os/exec"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	secured       = "broker: {password_file: passwords, acl_file: acl}\n"
	notAuthorized = 0x87
)

// site is a node with the users admin, alice and bob, whose passwords end in "-secret".
type site struct {
	*rig.Node
	t *testing.T
}

func startSite(t *testing.T, config, acl string) site {
	t.Parallel()
	s := site{rig.New(t, config), t}
	s.mosquittoPasswd("-c", "-b", s.Path("passwords"), "admin", "admin-secret")
	s.mosquittoPasswd("-b", s.Path("passwords"), "alice", "alice-secret")
	s.mosquittoPasswd("-H", "sha512", "-b", s.Path("passwords"), "bob", "bob-secret")
	s.writeACL(acl)
	s.Start()
	return s
}

func (s site) mosquittoPasswd(args ...string) {
	s.t.Helper()
	if result := rig.Finish(s.t, exec.Command(testenv.Program(s.t, "mosquitto_passwd"), args...)); result.Code != 0 {
		s.t.Fatal(result.Output())
	}
}

func (s site) writeACL(acl string) {
	testenv.WriteFile(s.t, s.Path("acl"), acl+"\nuser admin\ntopic #\n")
}

func as(user string) rig.ClientOptions {
	return rig.ClientOptions{ID: user, Username: user, Password: user + "-secret"}
}

func (s site) connect(options rig.ClientOptions) *rig.Client {
	s.t.Helper()
	return rig.Connect(s.t, s.Address, options)
}

// admits reports whether the broker accepts the client. Anything but an answer fails the test.
func admits(t *testing.T, address string, options rig.ClientOptions) bool {
	t.Helper()
	client, err := rig.Dial(t, address, options)
	if err == nil {
		client.Close()
	} else if client == nil || client.Connack == nil || client.Connack.ReasonCode != 0x86 && client.Connack.ReasonCode != notAuthorized {
		t.Fatalf("neither accepted nor refused for its credentials: %v", err)
	}
	return err == nil
}

func expectRefused(t *testing.T, client *rig.Client, topic string) {
	t.Helper()
	if code, _ := client.TrySend(&paho.Publish{Topic: topic, QoS: 1, Payload: []byte("forbidden")}); code != notAuthorized {
		t.Errorf("publishing on %s gave %#x", topic, code)
	}
}

func waitDropped(t *testing.T, client *rig.Client) {
	t.Helper()
	testenv.Eventually(t, "the client is disconnected", func() bool {
		select {
		case <-client.Paho.Done():
			return true
		default:
			return false
		}
	})
}
