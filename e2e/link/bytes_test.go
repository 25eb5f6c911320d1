package link_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

func withUserProperty(topic, payload, name, value string) *paho.Publish {
	return &paho.Publish{Topic: topic, Payload: []byte(payload), QoS: 1, Properties: &paho.PublishProperties{User: paho.UserProperties{{Key: name, Value: value}}}}
}

// startShore is a Holdfast with a second, WebSocket listener, whose address it returns.
func startShore(t *testing.T, listenerKeys string) (*rig.Node, string) {
	shore, address := rig.New(t, ""), testenv.FreeAddress(t)
	shore.WriteConfig(fmt.Sprintf("broker: {listeners: [{address: %q}, {address: %q, websocket: true%s}]}", shore.Address, address, listenerKeys))
	shore.Start()
	return shore, address
}

func TestCompressionIsUsedOnlyWhereBothEndsHaveIt(t *testing.T) {
	t.Parallel()
	offering, offeringAddress := startShore(t, ", compression: true")
	mosquittoAddress := testenv.FreeAddress(t)
	mosquitto := testenv.StartMosquitto(t, "listener "+testenv.Port(mosquittoAddress)+" 127.0.0.1", "socket_domain ipv4", "protocol websockets")
	for _, c := range []struct{ broker, webSocket, keys, want, advice string }{
		{offering.Address, offeringAddress, ", compression: true", "permessage-deflate", ""},
		{offering.Address, offeringAddress, ", compression: true, protocol: 3.1.1, linger: 20ms", "permessage-deflate", ""},
		{offering.Address, offeringAddress, "", "none", ""},
		{mosquitto.Address, mosquittoAddress, ", compression: true", "none", "does not offer compression"},
	} {
		node := startFull(t, site("ws://"+c.webSocket, ", mode: ephemeral"+c.keys, routeUp, routeDown))
		waitTrouble(node, "full", "", c.advice)
		expectTraffic(t, node, c.broker)
		large := strings.Repeat("the same words again ", 10_000)
		near, far := client(t, node.Address).Subscribe("down/large", 1), client(t, c.broker).Subscribe("up/large", 1)
		near.Publish("up/large", large)
		far.ExpectPayloads(large)
		far.Publish("down/large", large)
		near.ExpectPayloads(large)
		s := node.Session("cloud")
		if shrunk := max(s.SentBytes, s.ReceivedBytes) < uint64(len(large)/20); s.Compression != c.want || shrunk != (c.want != "none") {
			t.Errorf("%s: %s, with %d bytes sent and %d received", c.keys, s.Compression, s.SentBytes, s.ReceivedBytes)
		}
		node.Kill()
	}
}

func TestDeliveryThatWouldExpandTooFarComesUncompressed(t *testing.T) {
	t.Parallel()
	const size = 5 << 20
	for _, limit := range []string{"broker: {max_packet_size: 100KiB}", "max_memory: 8MiB"} {
		shore, address := startShore(t, ", compression: true")
		node := startFull(t, limit+"\n"+site("ws://"+address, ", compression: true", routeUp, routeDown))
		client(t, shore.Address).Publish("down/large", strings.Repeat("0", size))
		node.WaitMetric(1, "holdfast_session_received_total")
		waitTrouble(node, "full", "setting_refused", "max_packet_size or max_memory")
		if s := node.Session("cloud"); s.Compression != "none" || s.ReceivedBytes < size {
			t.Errorf("%s: it was inflated: %+v", limit, s)
		}
		if strings.HasPrefix(limit, "broker") && waitLetters(t, node, 1)[0].Reason != "too_large" {
			t.Error("it was not parked as too large")
		}
		expectTraffic(t, node, shore.Address)
	}
}

func TestLingerGathersWritesBothWays(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	link := rig.StartProxy(t, cloud.Address)
	node := startFull(t, site(link.URL(), ", linger: 1s", routeUp, routeDown))
	above, below := rig.StartCollector(t, cloud.Address, "above", "up/n"), rig.StartCollector(t, node.Address, "below", "down/n")
	before := link.Writes()
	up, down := rig.StartStream(t, node.Address, "up/n", 20*time.Millisecond), rig.StartStream(t, cloud.Address, "down/n", 20*time.Millisecond)
	up.WaitMore(100)
	sent, received := up.Stop(), down.Stop()
	above.ExpectAll(sent)
	below.ExpectAll(received)
	if writes := link.Writes() - before; writes > (sent+received)/5 {
		t.Errorf("%d writes for %d publishes and %d acknowledgements", writes, sent, received)
	}
}

func TestTopicAliasesAreSetAgainOnEachConnection(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	var inFull atomic.Int64
	link := rig.StartProxy(t, strings.TrimPrefix(rig.StartMeddler(t, cloud.Address, func(kind mqtt.Type, _ bool, packet []byte) rig.Verdict {
		if kind == mqtt.PUBLISH && bytes.Contains(packet, []byte("up/numbered")) {
			inFull.Add(1)
		}
		return rig.Forward
	}), "mqtt://"))
	node := startFull(t, site(link.URL(), "", routeUp))
	above, up := rig.StartCollector(t, cloud.Address, "above", "up/numbered"), rig.StartStream(t, node.Address, "up/numbered", time.Millisecond)
	up.WaitMore(20)
	above.ExpectAll(20)
	link.Cut()
	up.WaitMore(20)
	above.ExpectAll(up.Stop())
	if inFull.Load() != 2 {
		t.Errorf("the topic was sent %d times on 2 connections", inFull.Load())
	}
}

func TestBrokerThatHangsUpOnTheAliasesItGrantsGetsNoMessageParked(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	url := rig.StartMeddler(t, cloud.Address, func(kind mqtt.Type, _ bool, packet []byte) rig.Verdict {
		if kind == mqtt.PUBLISH && bytes.Contains(packet, []byte("\x23\x00\x01")) {
			return rig.HangUp
		}
		return rig.Forward
	})
	node := startFull(t, site(url, "", routeUp, routeDown))
	expectTraffic(t, node, cloud.Address)
}

func TestSendULID(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	far := client(t, cloud.Address).Subscribe("up/#", 1)
	for i, sends := range []bool{true, false} {
		node := startFull(t, "archive: {enabled: true}\n"+site(cloud.URL(), fmt.Sprint(", mode: ephemeral, send_ulid: ", sends), routeUp))
		message := withUserProperty("up/a", "", "ulid", "01ARZ3NDEKTSV4RRFFQ69G5FAV")
		message.Properties.User.Add("unit", "bar")
		client(t, node.Address).Send(message)
		got := far.WaitMessages(i + 1)[i].Properties.User
		if (got.Get("ulid") != "") != sends || (got.Get("origin_ulid") != "") != sends || got.Get("unit") != "bar" {
			t.Errorf("send_ulid: %v sent %v", sends, got)
		}
		node.Kill()
	}
}

func TestTLSSessionIsResumedUntilTheCertificateChanges(t *testing.T) {
	t.Parallel()
	cloud, authority := testenv.StartMosquitto(t), testenv.NewAuthority(t)
	handshakes := make(chan tls.ConnectionState, 16)
	address := rig.Relay(t, &tls.Config{
		Certificates: []tls.Certificate{authority.Issue("cloud").TLS}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: authority.ClientTLS().RootCAs,
	}, func(conn net.Conn) string {
		if secure := conn.(*tls.Conn); secure.Handshake() == nil {
			handshakes <- secure.ConnectionState()
		}
		return cloud.Address
	})
	link := rig.StartProxy(t, address)
	config := func(name string) string {
		identity := authority.Issue(name)
		return site("mqtts://"+link.Address, fmt.Sprintf(", tls: {ca_file: %q, cert_file: %q, key_file: %q}", authority.File, identity.CertFile, identity.KeyFile), routeUp)
	}
	node := startFull(t, config("old"))
	expect := func(name string, resumed bool) {
		t.Helper()
		node.Await("a handshake", func() bool { return len(handshakes) > 0 })
		if got := <-handshakes; got.DidResume != resumed || got.PeerCertificates[0].Subject.CommonName != name {
			t.Fatalf("resumed: %v, as %s", got.DidResume, got.PeerCertificates[0].Subject.CommonName)
		}
	}
	expect("old", false)
	link.Cut()
	expect("old", true)
	node.Reload(config("new"))
	expect("new", false)
}
