// Package rabbitmq tests RabbitMQ as a destination, on a real node.
package rabbitmq

import (
	"fmt"
	"path"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"github.com/rabbitmq/amqp091-go"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/outbox"
)

// TestRabbitMQ shares one node, which takes seconds to start.
func TestRabbitMQ(t *testing.T) {
	s := startServer(t)
	// RabbitMQ 3.10, killed a moment after it declared a quorum queue, can come back without a leader for it.
	survivors := map[string]*rig.Node{"classic": s.ready(t, "classic", "classic"), "quorum": s.ready(t, "quorum", "quorum")}
	t.Run("together", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"mapping over mutual TLS": s.testMapping,
			"unroutable":              s.testUnroutable,
			"too large":               s.testTooLarge,
			"nack":                    s.testNack,
			"conflict":                s.testConflict,
			"mistakes":                s.testMistakes,
			"+ in a topic":            s.testWildcardInATopic,
			"proxy and fallback":      s.testProxyAndFallback,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
	t.Run("blocked", s.testBlocked)
	t.Run("killed mid-stream", func(t *testing.T) { s.testKilled(t, survivors) })
}

// bridge starts a node that routes every local message to RabbitMQ.
func bridge(t *testing.T, url, settings string) *rig.Node {
	return rig.Start(t, fmt.Sprintf(`
sessions: [{name: rabbit, url: %q, %s}]
routes: [{name: out, from: local, filter: "#", to: rabbit}]
`, url, settings))
}

// ready returns a connected bridge that declares the queue, bound to the topics under its name.
func (s *server) ready(t *testing.T, queue, queueType string) *rig.Node {
	node := bridge(t, s.url(), fmt.Sprintf(`publish_timeout: 2s, amqp: {queue: %s, queue_type: %s, binding_key: "%[1]s.#"}`, queue, queueType))
	node.WaitLevel(api.LevelFull)
	return node
}

func publisher(t *testing.T, node *rig.Node) *rig.Client {
	return rig.Connect(t, node.Address, rig.ClientOptions{ID: path.Base(t.Name())})
}

func deadLetters(t *testing.T, node *rig.Node) []api.DeadLetter {
	page, err := admin.RemoteDeadLetters{Client: node.Admin()}.ListLetters(t.Context(), api.LetterQuery{Limit: admin.MaxLetterPage})
	must(t, err)
	return page.Letters
}

func awaitDrained(t *testing.T, node *rig.Node, wantLetters int) []api.DeadLetter {
	t.Helper()
	node.Await("the outbox to drain", func() bool { return node.Route("out").Queued == 0 })
	letters := deadLetters(t, node)
	if len(letters) != wantLetters {
		t.Fatalf("want %d dead letters, got %+v", wantLetters, letters)
	}
	return letters
}

func awaitAdvice(node *rig.Node, text string) {
	node.Await("advice with "+text, func() bool { return strings.Contains(node.Session("rabbit").Advice, text) })
}

// expectNumbers reads until it has seen each number below count.
func expectNumbers(t *testing.T, next func() amqp091.Delivery, count int, inOrder bool) {
	t.Helper()
	for seen := map[int]bool{}; len(seen) < count; {
		number, err := strconv.Atoi(string(next().Body))
		if err != nil || inOrder && number > len(seen) {
			t.Fatalf("got %d where %d was due, of %d: %v", number, len(seen), count, err)
		}
		if number < count {
			seen[number] = true
		}
	}
}

func (s *server) testMapping(t *testing.T) {
	identity := s.authority.Issue("holdfast")
	node := bridge(t, "amqps://"+s.tlsAddress, fmt.Sprintf(
		`username: guest, password: guest, tls: {ca_file: %s, cert_file: %s, key_file: %s}, amqp: {exchange: plant, queue: mapped}`,
		s.authority.File, identity.CertFile, identity.KeyFile))
	node.WaitLevel(api.LevelFull)
	client := publisher(t, node)
	client.Send(&paho.Publish{Topic: "line1/temperature", Payload: []byte("21.5"), QoS: 1, Properties: &paho.PublishProperties{
		ContentType: "text/plain", CorrelationData: []byte("request-1"), MessageExpiry: new(uint32(3600)),
		User: paho.UserProperties{{Key: "unit", Value: "C"}, {Key: "tag", Value: "a"}, {Key: "tag", Value: "b"}, {Key: "CC", Value: "x"}},
	}})
	client.Send(&paho.Publish{Topic: "line1/ping", Payload: []byte("QoS 0")})

	next := s.consume(t, "mapped")
	got := next()
	if got.Exchange != "plant" || got.RoutingKey != "line1.temperature" || string(got.Body) != "21.5" || got.DeliveryMode != amqp091.Persistent ||
		got.ContentType != "text/plain" || got.CorrelationId != "request-1" || got.Expiration == "" {
		t.Errorf("got %+v", got)
	}
	if headers := got.Headers; headers["unit"] != "C" || !reflect.DeepEqual(headers["tag"], []any{"a", "b"}) || headers["x-mqtt-CC"] != "x" {
		t.Errorf("headers %v", headers)
	}
	if got = next(); string(got.Body) != "QoS 0" || got.DeliveryMode != amqp091.Persistent {
		t.Errorf("got %+v", got)
	}
}

func (s *server) testUnroutable(t *testing.T) {
	const count = 50
	link := rig.StartProxy(t, s.address)
	link.Down() // so that the messages go out pipelined
	node := bridge(t, "amqp://"+link.Address, `amqp: {exchange: narrow, queue: narrow, binding_key: "bound.#"}`)
	client := publisher(t, node)
	for i := range count {
		client.Publish("bound/x", strconv.Itoa(i))
		client.Publish("unbound/x", strconv.Itoa(i))
	}
	link.Up()
	for _, letter := range awaitDrained(t, node, count) {
		if letter.Topic != "unbound/x" || letter.Reason != outbox.ReasonRefused || !strings.Contains(letter.Detail, "unroutable") {
			t.Fatalf("parked %+v", letter)
		}
	}
	next := s.consume(t, "narrow")
	expectNumbers(t, next, count, true)

	must(t, s.channel(t).QueueBind("narrow", "unbound.#", "narrow", false, nil))
	node.MustRun("dlq", "redrive", "--route", "out")
	expectNumbers(t, next, count, true)
}

func (s *server) testTooLarge(t *testing.T) {
	node := s.ready(t, "large", "classic")
	client := publisher(t, node)
	client.Publish("large/x", "0")
	client.Publish("large/x", strings.Repeat("x", maxMessageBytes+1))
	client.Publish("large/"+strings.Repeat("x", 250), "no routing key is that long")
	client.Publish("large/x", "1")
	expectNumbers(t, s.consume(t, "large"), 2, true)
	rig.Contains(t, fmt.Sprint(awaitDrained(t, node, 2)), "is larger than", outbox.ReasonInvalidTopic)
}

func (s *server) testNack(t *testing.T) {
	const count = 6
	channel := s.channel(t)
	_, err := channel.QueueDeclare("short", true, false, false, false, amqp091.Table{"x-max-length": 2, "x-overflow": "reject-publish"})
	must(t, err)
	must(t, channel.QueueBind("short", "short.#", "amq.topic", false, nil))
	node := bridge(t, s.url(), "")
	client := publisher(t, node)
	for i := range count {
		client.Publish("short/x", strconv.Itoa(i))
	}
	awaitAdvice(node, "nack")
	expectNumbers(t, s.consume(t, "short"), count, false)
	awaitDrained(t, node, 0)
}

func (s *server) testConflict(t *testing.T) {
	channel := s.channel(t)
	_, err := channel.QueueDeclare("taken", true, false, false, false, nil)
	must(t, err)
	node := bridge(t, s.url(), `amqp: {queue: taken, queue_type: quorum, binding_key: "taken.#"}`)
	publisher(t, node).Publish("taken/x", "0")
	awaitAdvice(node, `the queue "taken" conflicts`)
	rig.Contains(t, node.MustRun("status"), "amqp.queue_type")

	node.Reload(fmt.Sprintf(`
sessions: [{name: rabbit, url: %q, amqp: {queue: taken, queue_type: classic, binding_key: "taken.#"}}]
routes: [{name: out, from: local, filter: "#", to: rabbit}]
`, s.url()))
	expectNumbers(t, s.consume(t, "taken"), 1, true)
}

func (s *server) testMistakes(t *testing.T) {
	wrongPassword := bridge(t, "amqp://guest:hunter2@"+s.address, "")
	awaitAdvice(bridge(t, s.url(), "amqp: {exchange: mistyped}"), `the exchange "mistyped" does not exist`)
	awaitAdvice(bridge(t, s.url()+"/mistyped", ""), "virtual host")
	awaitAdvice(wrongPassword, "username and password")
	if strings.Contains(wrongPassword.Output.String()+wrongPassword.MustRun("status", "--json"), "hunter2") {
		t.Error("the password shows")
	}
}

func (s *server) testBlocked(t *testing.T) {
	node := s.ready(t, "blocked", "classic")
	stream := rig.StartStream(t, node.Address, "blocked/x", 10*time.Millisecond)
	s.evaluate(t, "rabbit_alarm:set_alarm({{resource_limit, memory, node()}, []}).")
	awaitAdvice(node, "low on memory")
	node.Await("the block to outlast publish_timeout", func() bool { return node.Route("out").OldestAgeSeconds > 2.5 })
	count := stream.Stop()
	s.evaluate(t, "rabbit_alarm:clear_alarm({resource_limit, memory, node()}).")
	awaitDrained(t, node, 0)
	expectNumbers(t, s.consume(t, "blocked"), count, true)
}

func (s *server) testKilled(t *testing.T, nodes map[string]*rig.Node) {
	s.evaluate(t, "[dets:sync(Table) || Table <- dets:all()].") // where it lists its quorum queues; no message is sent yet
	streams := map[string]*rig.Stream{}
	for kind, node := range nodes {
		streams[kind] = rig.StartStream(t, node.Address, kind+"/x", 0)
	}
	for kind, stream := range streams {
		nodes[kind].Await("confirms to flow", func() bool { return stream.Acked()-nodes[kind].Route("out").Queued > 500 })
	}
	s.Kill()
	counts := map[string]int{}
	for kind, stream := range streams {
		stream.WaitMore(200)
		counts[kind] = stream.Stop()
	}
	s.start()
	for kind, node := range nodes {
		awaitDrained(t, node, 0)
		expectNumbers(t, s.consume(t, kind), counts[kind], true)
	}
}
