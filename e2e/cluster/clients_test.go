package cluster

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

func waitDropped(t *testing.T, client *rig.Client) {
	t.Helper()
	select {
	case <-client.Paho.Done():
	case <-time.After(testenv.Patience):
		t.Fatalf("%s is still connected", client.Paho.ClientID())
	}
}

// doors are one member's listeners beyond the plain one on loopback.
type doors struct{ open, mutual, webSocket, balanced string }

func TestEachListenerKeepsItsRulesOnAFollower(t *testing.T) {
	t.Parallel()
	authority, withdrawn := testenv.NewAuthority(t), testenv.NewAuthority(t)
	server := authority.Issue("server")
	c, listeners := rig.NewCluster(t, 3, ""), map[*rig.Member]doors{}
	trust := func(m *rig.Member, authorities ...*testenv.Authority) {
		var bundle []byte
		for _, a := range authorities {
			pem, err := os.ReadFile(a.File)
			must(t, err)
			bundle = append(bundle, pem...)
		}
		testenv.WriteFile(t, m.Path("clients.pem"), string(bundle))
	}
	for _, m := range c.Members {
		d := doors{testenv.FreeAddress(t), testenv.FreeAddress(t), testenv.FreeAddress(t), testenv.FreeAddress(t)}
		listeners[m] = d
		trust(m, authority, withdrawn)
		testenv.WriteFile(t, m.Path("acl"), "topic open/#\ntopic read own/#\npattern write own/%u\n")
		m.WriteConfig(c.Section(m) + fmt.Sprintf(`
broker:
  acl_file: acl
  listeners:
    - {address: %q}
    - {address: "0.0.0.0:%s"}
    - {address: %q, use_identity_as_username: true, tls: {cert_file: %q, key_file: %q, client_ca_file: clients.pem}}
    - {address: %q, websocket: true, use_identity_as_username: true, tls: {cert_file: %[4]q, key_file: %[5]q, client_ca_file: clients.pem}}
    - {address: %[7]q, proxy_protocol: [127.0.0.1]}
`, m.Address, testenv.Port(d.open), d.mutual, server.CertFile, server.KeyFile, d.webSocket, d.balanced))
		m.Launch()
	}
	leader := c.WaitWhole()
	follower := c.Others(leader)[0]
	d := listeners[follower]
	watcher := rig.Connect(t, leader.Address, rig.ClientOptions{ID: "watcher"}).Subscribe("own/#", 1).Subscribe("open/#", 1)

	rig.Connect(t, follower.Address, rig.ClientOptions{ID: "local"}).Publish("open/a", "anonymous on loopback")
	if client, err := rig.Dial(t, d.open, rig.ClientOptions{ID: "stranger"}); err == nil || client.Connack == nil || client.Connack.ReasonCode != 0x87 {
		t.Errorf("an anonymous client of a listener beyond loopback got %v", err)
	}

	pump := rig.Connect(t, d.mutual, rig.ClientOptions{ID: "pump", Username: "valve", TLS: authority.ClientTLS(authority.Issue("pump"))})
	pump.Publish("own/pump", "by certificate")
	if code, _ := pump.TrySend(&paho.Publish{Topic: "own/valve", QoS: 1}); code != 0x87 {
		t.Errorf("publishing under a claimed name gave %#x", code)
	}

	publishOver(t, dialWebSocket(t, d.webSocket, authority.ClientTLS(authority.Issue("panel"))), "panel", "own/panel", "over WebSocket")

	balanced, err := net.Dial("tcp", d.balanced)
	must(t, err)
	_, err = io.WriteString(balanced, "PROXY TCP4 192.0.2.7 192.0.2.1 5000 1883\r\n")
	must(t, err)
	publishOver(t, balanced, "far", "open/b", "through a balancer")
	watcher.ExpectPayloads("anonymous on loopback", "by certificate", "over WebSocket", "through a balancer")
	rig.Contains(t, follower.MustRun("clients", "show", "far"), "192.0.2.7:5000")

	large := bytes.Repeat([]byte("0123456789"), 100_000)
	echo := rig.Connect(t, follower.Address, rig.ClientOptions{ID: "echo"}).Subscribe("open/large", 1)
	echo.Publish("open/large", string(large))
	if got := echo.WaitMessages(1)[0].Payload; !bytes.Equal(got, large) {
		t.Errorf("%d bytes came back as %d others", len(large), len(got))
	}

	goes := rig.Connect(t, d.mutual, rig.ClientOptions{ID: "goes", TLS: authority.ClientTLS(withdrawn.Issue("goes"))})
	trust(follower, authority)
	follower.MustRun("reload")
	waitDropped(t, goes)
	pump.Publish("own/pump", "still trusted")
}

func dialWebSocket(t *testing.T, address string, secure *tls.Config) net.Conn {
	t.Helper()
	socket, _, err := websocket.Dial(t.Context(), "wss://"+address+"/mqtt", &websocket.DialOptions{
		Subprotocols: []string{"mqtt"}, HTTPClient: &http.Client{Transport: &http.Transport{TLSClientConfig: secure}},
	})
	must(t, err)
	return websocket.NetConn(t.Context(), socket, websocket.MessageBinary)
}

// publishOver sends CONNECT and PUBLISH in one write, and leaves the connection open until the test ends.
func publishOver(t *testing.T, conn net.Conn, clientID, topic, payload string) {
	t.Helper()
	t.Cleanup(func() { _ = conn.Close() })
	connect := mqtt.Connect{Version: mqtt.V311, ClientID: clientID, CleanStart: true}
	publish := mqtt.Publish{Topic: topic, QoS: 1, PacketID: 1, Payload: []byte(payload)}
	must(t, conn.SetDeadline(time.Now().Add(testenv.Patience)))
	_, err := conn.Write(publish.Append(connect.Append(nil), mqtt.V311))
	must(t, err)
	answers := make([]byte, 8)
	if _, err = io.ReadFull(conn, answers); err != nil || string(answers) != "\x20\x02\x00\x00\x40\x02\x00\x01" {
		t.Fatalf("%s got % x, %v", clientID, answers, err)
	}
}

func TestWillsWaitForClientsThatLostTheirMember(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "")
	c.Settings = "will_grace: 1h"
	leader := c.Start().Leader()
	withWill := func(m *rig.Member, id string) *rig.Client {
		return rig.Connect(t, m.Address, rig.ClientOptions{ID: id, Adjust: func(connect *paho.Connect) {
			connect.WillMessage = &paho.WillMessage{Topic: "wills", Payload: []byte(id), QoS: 1}
		}})
	}
	// shortenGrace makes the next interruption's will due soon. It leaves those that already wait.
	shortenGrace := func() {
		c.Settings = "will_grace: 200ms"
		c.Configure(c.Members...)
		for _, m := range c.Members {
			m.MustRun("reload")
		}
	}
	watch := func(m *rig.Member) *rig.Client {
		return rig.Connect(t, m.Address, rig.ClientOptions{ID: "watcher", Persistent: true})
	}
	follower := c.Others(leader)[0]
	watch(follower).Subscribe("wills", 1).Close()
	withWill(leader, "on the leader")
	withWill(follower, "on a follower")

	leader.Kill()
	c.Leader(c.Others(leader)...)
	withWill(follower, "on the leader")
	withWill(follower, "on a follower")
	leader.Launch()
	c.WaitWhole()
	follower.MustRun("cluster", "transfer")
	leader = c.WaitWhole()
	withWill(leader, "on the leader").Close()
	withWill(leader, "on a follower").Close()

	watcher, follower := watch(leader), c.Others(leader)[0]
	withWill(follower, "dropped").Drop()
	watcher.ExpectPayloads("dropped")

	shortenGrace()
	withWill(follower, "frozen with its member")
	follower.Signal(syscall.SIGSTOP)
	watcher.ExpectPayloads("dropped", "frozen with its member")
	watcher.Publish("other", "the leader's own client was not disturbed")
}

func TestAClientThatLeavesASilentFollowerHasNoWillPublished(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "")
	c.Settings = "election_timeout: 3s" // so that the client is back before its member counts as away
	leader := c.Start().Leader()
	follower := c.Others(leader)[0]
	device := rig.ClientOptions{ID: "device", Adjust: func(connect *paho.Connect) {
		connect.WillMessage = &paho.WillMessage{Topic: "wills", Payload: []byte("gone"), QoS: 1}
	}}
	watcher := rig.Connect(t, leader.Address, rig.ClientOptions{}).Subscribe("wills", 1)
	rig.Connect(t, follower.Address, device)
	rig.Connect(t, leader.Address, device).Close()
	watcher.ExpectPayloads("gone") // an ordinary takeover

	rig.Connect(t, follower.Address, device)
	follower.Signal(syscall.SIGSTOP)
	time.Sleep(1500 * time.Millisecond) // as long as a client takes to give up
	rig.Connect(t, leader.Address, device).Publish("wills", "back")
	watcher.ExpectPayloads("gone", "back")
}

func TestAConnectThatWasGivenUpTakesNothingOver(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("this needs Linux's TCP_INFO")
	}
	t.Parallel()
	c := rig.StartCluster(t, "")
	leader, frozen := c.Leader(), c.Follower()
	frozen.Signal(syscall.SIGSTOP)
	attempt, err := net.Dial("tcp", frozen.Address)
	must(t, err)
	connect := mqtt.Connect{Version: mqtt.V311, ClientID: "device", CleanStart: true}
	_, err = attempt.Write(connect.Append(nil))
	must(t, err)
	must(t, attempt.(*net.TCPConn).CloseWrite())
	leader.Await("the follower to be away", func() bool { return leader.View().Cluster.Shortfall() == "member "+frozen.ID+" is away" })
	device := rig.Connect(t, leader.Address, rig.ClientOptions{ID: "device"})
	frozen.Signal(syscall.SIGCONT)
	if answer, _ := io.ReadAll(attempt); len(answer) > 0 {
		t.Errorf("the old attempt was answered with % x", answer)
	}
	device.Publish("t", "still connected")
}

func TestAFollowerOutOfFilesTurnsClientsAwayAndStaysInSync(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, "")
	leader := c.Leader()
	follower := c.Others(leader)[0]
	follower.Stop()
	follower.Process = testenv.Start(t, follower.ShellCommand("ulimit -n 128; exec holdfast run"), &follower.Output)
	c.WaitWhole()
	var admitted []*rig.Client
	for range 128 {
		if client, err := rig.Dial(t, follower.Address, rig.ClientOptions{}); err == nil {
			t.Cleanup(client.Drop)
			admitted = append(admitted, client)
		}
	}
	follower.WaitLog("open-file limit")
	c.Others(leader, follower)[0].Kill() // so that no commit can do without it
	admitted[0].Publish("t", "replicated")
}

func TestWithoutAMajorityClientsAreToldSo(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, "broker: {connect_timeout: 1s}")
	survivor := c.Follower()
	for _, m := range c.Others(survivor) {
		m.Kill()
	}
	survivor.Await("no leader", func() bool { return survivor.View().Cluster.Leader == "" })
	client, err := rig.Dial(t, survivor.Address, rig.ClientOptions{})
	if err == nil || client.Connack == nil || client.Connack.ReasonCode != 0x88 {
		t.Errorf("connecting gave %v", err)
	}
	if code, level := survivor.Get("/readyz?level=running"); code != http.StatusServiceUnavailable || strings.TrimSpace(level) != "live" {
		t.Errorf("/readyz gave %d %s", code, level)
	}
	if survivor.Metric("holdfast_cluster_has_leader") != 0 || survivor.Metric("holdfast_cluster_refused_clients_total") != 1 {
		t.Error("the metrics do not show it")
	}
	rig.Contains(t, survivor.MustRun("cluster", "status"), "NO LEADER", "runbooks/cluster-no-leader.md")
	rig.Contains(t, survivor.Run("dlq", "list").Stderr, "no leader")
}
