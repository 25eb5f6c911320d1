package rabbitmq

import (
	"fmt"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	"github.com/rabbitmq/amqp091-go"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
	"holdfast/outbox"
)

// The MQTT plugin turns the * of a routing key into +, in a delivery's topic too.
func (s *server) testWildcardInATopic(t *testing.T) {
	node := rig.Start(t, fmt.Sprintf(`
sessions: [{name: rabbit, url: "mqtt://guest:guest@%s", client_id: edge, protocol: 3.1.1, try_private: true}]
routes: [{name: in, from: rabbit, filter: "wild/#", to: local, qos: 2}]
`, s.mqttAddress))
	node.WaitLevel(api.LevelFull)
	connections := node.Metric("holdfast_session_connections_total")
	subscriber, channel := publisher(t, node).Subscribe("wild/#", 1), s.channel(t)
	for _, key := range []string{"wild.a*b", "wild.next"} {
		must(t, channel.Publish("amq.topic", key, false, false, amqp091.Publishing{Body: []byte(key), DeliveryMode: amqp091.Persistent}))
	}
	subscriber.ExpectPayloads("wild.next")
	if letters := deadLetters(t, node); len(letters) != 1 || letters[0].Topic != "wild/a+b" || letters[0].Reason != outbox.ReasonInvalidTopic {
		t.Errorf("got %+v", letters)
	}
	if now := node.Metric("holdfast_session_connections_total"); now != connections {
		t.Errorf("%v more connections", now-connections)
	}
}

func (s *server) testProxyAndFallback(t *testing.T) {
	first := rig.StartProxy(t, s.address)
	first.Down()
	identity, tunnel := s.authority.Issue("holdfast"), rig.StartProxy(t, rig.StartTunnel(t, "socks5", "site", "secret", nil))
	url := func(scheme, address string) string {
		return scheme + "://" + rig.TunnelHost + ":" + testenv.Port(address)
	}
	node := bridge(t, url("amqp", first.Address), fmt.Sprintf(`fallback_urls: [%q], proxy: "socks5://site:secret@%s", reconnect: {max_delay: 200ms}, send_ulid: false,
  username: guest, password: guest, tls: {ca_file: %s, cert_file: %s, key_file: %s}, amqp: {queue: tunnelled, binding_key: "tunnelled.#"}`,
		url("amqps", s.tlsAddress), tunnel.Address, s.authority.File, identity.CertFile, identity.KeyFile))
	node.WaitLevel(api.LevelFull)
	client, next := publisher(t, node), s.consume(t, "tunnelled")
	for _, inUse := range []string{url("amqps", s.tlsAddress), url("amqp", first.Address)} {
		node.Await("the session to use "+inUse, func() bool { return node.Session("rabbit").URLInUse == inUse })
		client.Send(&paho.Publish{Topic: "tunnelled/a", Payload: []byte(inUse), QoS: 1, Properties: &paho.PublishProperties{User: paho.UserProperties{{Key: "ulid", Value: "x"}}}})
		if got := next(); string(got.Body) != inUse || got.Headers["ulid"] != nil {
			t.Errorf("got %+v", got)
		}
		awaitDrained(t, node, 0)
		first.Up()
	}
	if status := node.Session("rabbit"); tunnel.Connections() < 2 || status.SentBytes == 0 || status.ReceivedBytes == 0 {
		t.Errorf("%d tunnels, and %+v", tunnel.Connections(), status)
	}
}
