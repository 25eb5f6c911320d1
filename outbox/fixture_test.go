package outbox

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"holdfast/durability"
	"holdfast/router"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is an outbox on a log. Most tests run it in memory, on synctest's clock.
type fixture struct {
	*Outbox
	t       testing.TB
	log     *durability.Log
	letters *DeadLetters

	fatesMu sync.Mutex
	fates   map[Fate]int
}

func simulate(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) { test(t, openFixture(t, durability.Options{Disabled: true})) })
}

func openFixture(t testing.TB, options durability.Options) *fixture {
	log, err := durability.Open(options)
	if err != nil {
		t.Fatal(err)
	}
	return fixtureOn(t, log)
}

func fixtureOn(t testing.TB, log *durability.Log) *fixture {
	t.Cleanup(func() { _ = log.Close() })
	f := &fixture{t: t, log: log, letters: OpenDeadLetters(log, nil), fates: map[Fate]int{}}
	f.Outbox = Open(Options{Log: log, Session: "cloud", DeadLetters: f.letters, Observe: func(_ string, fate Fate, messages int) {
		f.fatesMu.Lock()
		defer f.fatesMu.Unlock()
		f.fates[fate] += messages
	}})
	return f
}

func (f *fixture) lane(route string) *Lane {
	tx := f.log.Begin()
	defer tx.Commit()
	return f.Lane(tx, route)
}

func (f *fixture) add(route router.Route, m router.Message) {
	tx := f.log.Begin()
	defer tx.Commit()
	lane := f.Lane(tx, route.Name)
	m.ArrivedUnixMs = time.Now().UnixMilli()
	if m.QoS == 0 {
		lane.Forward(&m, lane.Target(route))
		return
	}
	if err := tx.Append(&m, []durability.Target{lane.Target(route)}, false); err != nil {
		f.t.Fatal(err)
	}
	lane.Trim(tx)
}

func (f *fixture) queue(route string, payloads ...string) {
	for _, payload := range payloads {
		f.add(router.Route{Name: route, From: router.Local}, router.Message{Topic: "t", Payload: []byte(payload), QoS: 1})
	}
}

func (f *fixture) expectFate(fate Fate, want int) {
	f.t.Helper()
	f.fatesMu.Lock()
	defer f.fatesMu.Unlock()
	if f.fates[fate] != want {
		f.t.Fatalf("%d messages were %s, want %d", f.fates[fate], fate, want)
	}
}

// expectLetters compares each letter as "reason:payload".
func (f *fixture) expectLetters(want ...string) {
	f.t.Helper()
	var got []string
	for letter, err := range f.letters.After("") {
		if err != nil {
			f.t.Fatal(err)
		}
		got = append(got, letter.Reason+":"+string(letter.Message.Payload))
	}
	expect(f.t, "dead letters", got, want)
}

func (f *fixture) expectTrouble(want string) {
	f.t.Helper()
	if reason, _ := f.Trouble(); reason != want {
		f.t.Fatalf("the trouble is %q, want %q", reason, want)
	}
}

func expect(t testing.TB, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %q, want %q", what, got, want)
	}
}

func numbers(from, to int) (payloads []string) {
	for n := from; n < to; n++ {
		payloads = append(payloads, strconv.Itoa(n))
	}
	return payloads
}

// fakeLink is a destination. With no onMessage it stays silent until told to answer.
type fakeLink struct {
	window    int
	maxBytes  int
	blameless bool
	onMessage func(l *fakeLink, token uint64, payload string)

	confirms chan []Confirm
	done     chan struct{}
	err      error
	cancel   context.CancelFunc

	mu       sync.Mutex
	closed   bool
	blocked  string
	tokens   []uint64
	messages []router.Message
}

func acceptAll(l *fakeLink, token uint64, _ string) { l.answer(token, Accepted) }

// serve starts Serve, and returns once it can do no more without time passing.
func (f *fixture) serve(l *fakeLink) *fakeLink {
	ctx, cancel := context.WithCancel(context.Background())
	l.confirms, l.done, l.cancel = make(chan []Confirm, 1<<12), make(chan struct{}), cancel
	go func() {
		defer close(l.done)
		l.err = f.Serve(ctx, l)
	}()
	f.t.Cleanup(l.stop)
	synctest.Wait()
	return l
}

func (l *fakeLink) stop() {
	l.cancel()
	<-l.done
}

func (l *fakeLink) Window() int                { return l.window }
func (l *fakeLink) Blameless() bool            { return l.blameless }
func (l *fakeLink) Flush() error               { return nil }
func (l *fakeLink) Confirms() <-chan []Confirm { return l.confirms }

func (l *fakeLink) Blocked() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.blocked
}

func (l *fakeLink) Send(token uint64, m *router.Message) error {
	if l.maxBytes > 0 && len(m.Payload) > l.maxBytes {
		return &Refusal{Reason: ReasonTooLarge}
	}
	l.mu.Lock()
	l.tokens, l.messages = append(l.tokens, token), append(l.messages, m.Clone())
	l.mu.Unlock()
	if l.onMessage != nil && m.QoS > 0 {
		l.onMessage(l, token, string(m.Payload))
	}
	return nil
}

func (l *fakeLink) answer(token uint64, outcome Outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.confirms <- []Confirm{{Token: token, Outcome: outcome, Reason: "because"}}
	}
}

// reply answers messages by their position among those sent.
func (l *fakeLink) reply(outcome Outcome, positions ...int) {
	l.mu.Lock()
	tokens := l.tokens
	l.mu.Unlock()
	for _, position := range positions {
		l.answer(tokens[position], outcome)
	}
	synctest.Wait()
}

func (l *fakeLink) hangUp() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.closed = true
		close(l.confirms)
	}
}

func (l *fakeLink) cut() {
	l.hangUp()
	<-l.done
}

func (l *fakeLink) sent() []router.Message {
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.messages
}

func (l *fakeLink) payloads() (payloads []string) {
	for _, m := range l.sent() {
		payloads = append(payloads, string(m.Payload))
	}
	return payloads
}
