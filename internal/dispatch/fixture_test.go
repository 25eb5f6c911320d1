package dispatch

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"holdfast/durability"
	"holdfast/internal/api"
	"holdfast/internal/broker"
	"holdfast/internal/config"
	"holdfast/router"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// No session ever connects, so queues keep what they get.
const sessions = `
sessions:
  - {name: a, url: "mqtt://127.0.0.1:1", client_id: a}
  - {name: b, url: "mqtt://127.0.0.1:1", client_id: b}
`

type fixture struct {
	*Dispatcher
	t      testing.TB
	config *config.Config
}

func parse(t testing.TB, text string) *config.Config {
	t.Helper()
	c, err := config.Parse([]byte(text), "holdfast.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func start(t testing.TB, text string, archive ...Stamper) *fixture {
	t.Helper()
	log, err := durability.Open(durability.Options{Disabled: true})
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{t: t, config: parse(t, sessions+text)}
	options := Options{Log: log, NodeID: "edge", Config: f.config}
	if len(archive) > 0 {
		options.Archive = archive[0]
	}
	f.Dispatcher = New(options)
	local, err := broker.New(broker.Options{Log: log, Config: f.config.Broker, Gate: f.Dispatcher})
	if err != nil {
		t.Fatal(err)
	}
	f.Attach(local)
	t.Cleanup(func() { _, _ = local.Shutdown(context.Background()), log.Close() })
	return f
}

func (f *fixture) reload(text string) {
	f.config = parse(f.t, text)
	f.Reconfigure(f.config)
}

// message is retained, so that the broker shows it without a client.
func message(topic, payload string) router.Message {
	return router.Message{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: true, ArrivedUnixMs: 1}
}

func (f *fixture) publish(m router.Message) error {
	b := f.broker.Begin()
	defer b.Commit()
	_, err := f.Enter(b, broker.Publisher{}, &m)
	return err
}

// deliver gives each message the routes from the session that match it.
func (f *fixture) deliver(session string, messages ...router.Message) Receipt {
	f.t.Helper()
	var batch []Inbound
	for _, m := range messages {
		routes := slices.DeleteFunc(f.config.RoutesFrom(session), func(r router.Route) bool { return !router.Match(r.Filter, m.Topic) })
		batch = append(batch, Inbound{Message: m, Routes: routes, Unmatched: len(routes) == 0})
	}
	receipt, err := f.Deliver(session, batch)
	if err != nil {
		f.t.Fatal(err)
	}
	return receipt
}

func (f *fixture) status() (status api.Status) {
	f.Describe(&status)
	return status
}

// expectRoutes compares each route as "name messages/dropped/queued".
func (f *fixture) expectRoutes(want ...string) {
	f.t.Helper()
	var got []string
	for _, r := range f.status().Routes {
		got = append(got, fmt.Sprintf("%s %d/%d/%d", r.Name, r.Messages, r.Dropped, r.Queued))
	}
	f.expect("routes", got, want)
}

// expectRetained compares each retained message as "topic=payload".
func (f *fixture) expectRetained(want ...string) {
	f.t.Helper()
	var got []string
	for m := range f.log.RetainedSnapshot().All("#") {
		got = append(got, m.Topic+"="+string(m.Payload))
	}
	slices.Sort(got)
	f.expect("retained", got, want)
}

// expectLetters compares each dead letter as "route reason payload".
func (f *fixture) expectLetters(want ...string) {
	f.t.Helper()
	page, err := f.Letters().ListLetters(f.t.Context(), api.LetterQuery{Limit: 100})
	if err != nil {
		f.t.Fatal(err)
	}
	var got []string
	for _, letter := range page.Letters {
		got = append(got, letter.Route+" "+letter.Reason+" "+letter.Payload)
	}
	f.expect("dead letters", got, want)
}

func (f *fixture) expect(what string, got, want []string) {
	f.t.Helper()
	if !slices.Equal(got, want) {
		f.t.Fatalf("%s: got %q, want %q", what, got, want)
	}
}
