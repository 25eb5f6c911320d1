package access

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func TestMosquittosPasswordsWork(t *testing.T) {
	s := startSite(t, secured+"log: {level: trace}\n", "")
	for _, c := range []struct {
		user, password string
		want           bool
	}{
		{"alice", "alice-secret", true}, {"bob", "bob-secret", true},
		{"alice", "bob-secret", false}, {"bob", "", false}, {"carol", "bob-secret", false}, {"", "", false},
	} {
		if admits(t, s.Address, rig.ClientOptions{ID: "c", Username: c.user, Password: c.password}) != c.want {
			t.Errorf("%+v", c)
		}
	}
	if strings.Contains(s.Output.String(), "-secret") {
		t.Error("a password is in the log")
	}
}

func TestPasswdWritesWhatBothBrokersRead(t *testing.T) {
	t.Parallel()
	n := rig.New(t, "broker: {password_file: passwords}")
	if result := n.Shell("printf 'alice-secret\\r\\n' | holdfast passwd alice && holdfast passwd passwords bob bob-secret"); result.Code != 0 {
		t.Fatal(result.Output())
	}
	n.MustRun("passwd", "-b", "passwords", "carol", "carol-secret")
	n.MustRun("passwd", "--delete", "passwords", "carol")
	for args, want := range map[string]int{"passwd passwords dave": 2, "passwd passwords a:b p": 2, "passwd -D passwords dave": 1} {
		if result := n.Run(strings.Fields(args)...); result.Code != want {
			t.Errorf("%s: exit %d, %s", args, result.Code, result.Output())
		}
	}
	n.Start()
	mosquitto := testenv.StartMosquitto(t, "password_file "+n.Path("passwords"))
	for _, address := range []string{n.Address, mosquitto.Address} {
		if !admits(t, address, as("alice")) || !admits(t, address, as("bob")) || admits(t, address, as("carol")) {
			t.Errorf("%s should admit alice and bob only", address)
		}
	}
}

func TestAnonymousClients(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		host, keys string
		want       bool
	}{
		{"127.0.0.1", "", true}, {"127.0.0.1", "allow_anonymous: false", false},
		{"127.0.0.1", "password_file: passwords, allow_anonymous: true", true}, {"0.0.0.0", "", false},
	} {
		address := testenv.FreeAddress(t)
		n := rig.New(t, fmt.Sprintf("broker: {listeners: [{address: '%s:%s'}], %s}", c.host, testenv.Port(address), c.keys))
		testenv.WriteFile(t, n.Path("passwords"), "")
		n.Start()
		if admits(t, address, rig.ClientOptions{ID: "c"}) != c.want {
			t.Errorf("%+v", c)
		}
		if !c.want && admits(t, address, as("unchecked")) {
			t.Errorf("%+v: a name that nothing checks got in", c)
		}
	}
}

func TestUsersReloadByThemselves(t *testing.T) {
	s := startSite(t, secured, "user carol\ntopic a")
	admin, alice, bob := s.connect(as("admin")).Subscribe("a", 1), s.connect(as("alice")), s.connect(as("bob"))
	s.MustRun("passwd", "passwords", "carol", "carol-secret")
	s.mosquittoPasswd("-D", s.Path("passwords"), "alice")
	s.mosquittoPasswd("-b", s.Path("passwords"), "bob", "another")
	waitDropped(t, alice)
	waitDropped(t, bob)
	if admits(t, s.Address, as("alice")) || admits(t, s.Address, as("bob")) {
		t.Error("an old password still works")
	}
	s.connect(as("carol")).Publish("a", "hello")
	admin.ExpectPayloads("hello")
}

func TestABadPasswordFileChangesNothing(t *testing.T) {
	s := startSite(t, secured, "")
	admin := s.connect(as("admin")).Subscribe("a", 1)
	whole, err := os.ReadFile(s.Path("passwords"))
	if err != nil {
		t.Fatal(err)
	}
	testenv.WriteFile(t, s.Path("passwords"), string(whole[:40]))
	testenv.Eventually(t, "status shows the failed reload", func() bool { return strings.Contains(s.Status().Config.LastError, "passwords:1") })
	if result := s.Run("check"); result.Code != 2 || !admits(t, s.Address, as("bob")) {
		t.Errorf("check should fail and bob should still get in: %s", result.Output())
	}
	testenv.WriteFile(t, s.Path("passwords"), string(whole))
	testenv.Eventually(t, "the error clears", func() bool { return s.Status().Config.LastError == "" })
	admin.Publish("a", "still here")
	admin.ExpectPayloads("still here")
}
