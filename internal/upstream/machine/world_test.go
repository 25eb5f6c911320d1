package machine

import (
	"errors"
	"maps"
	"slices"
	"time"

	"holdfast/internal/upstream/classify"
	"holdfast/ledger"
	"holdfast/router"
)

const (
	grace        = 30 * time.Second
	barrierTopic = "barrier"

	commands = "$share/g/cmd/#"
	// narrow delivers as commands does, for some of its topics.
	narrow    = "cmd/+"
	audit     = "#"
	telemetry = "t/#"
)

var (
	prefixes    = map[string]string{commands: "plant/", narrow: "plant/", audit: "audit/", telemetry: ""}
	errInjected = errors.New("injected fault")
)

func routeOf(filter string) router.Route {
	return router.Route{Name: filter, From: "cloud", To: router.Local, Filter: filter, QoS: 1, AddPrefix: prefixes[filter]}
}

type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// queued is a delivery that the broker keeps until it is acknowledged.
type queued struct {
	message router.Message
	filters []string
	ids     []uint32
}

// world is a model broker and store around a machine. It checks the two
// invariants at every step.
type world struct {
	t        tester
	now      time.Time
	settings Settings
	m        *Machine
	// action is decided and not yet performed.
	action Action

	record                   *ledger.Record
	storeDown, losesWriteAck bool
	storeDelay               time.Duration
	leaseReleased            bool

	session, endsWithConnection      bool
	subscriptions                    map[string]uint32
	queue                            []queued
	identifiers, copyPerFilter       bool
	brokerDown, hangsUpOnUnsubscribe bool
	refusesUnsubscribe               bool
	subackCodes                      map[string]byte

	// silent means that the link has died, which only a request can show.
	silent             bool
	connected, reading bool
	traffic            Traffic
	routed, parked     []string
}

func newWorld(t tester, filters ...string) *world {
	w := &world{
		t: t, now: time.Unix(1e9, 0), identifiers: true, copyPerFilter: true,
		subscriptions: map[string]uint32{}, subackCodes: map[string]byte{},
		settings: Settings{
			Name: "cloud", Mode: "persistent", Expiry: time.Hour, Grace: grace, ReconcileTimeout: 10 * grace,
			Backoff: Backoff{MinDelay: 100 * time.Millisecond, MaxDelay: 5 * time.Second, MaxRefusedDelay: 5 * time.Minute},
		},
	}
	w.crash()
	w.want(filters...)
	return w
}

func (w *world) want(filters ...string) {
	w.settings.Routes = nil
	for _, filter := range filters {
		w.settings.Routes = append(w.settings.Routes, routeOf(filter))
	}
	w.m.Configure(w.settings)
}

func (w *world) setPolicy(policy classify.Policy) {
	w.settings.Policy = policy
	w.m.Configure(w.settings)
}

func (w *world) crash() {
	w.dropConnection()
	w.action, w.traffic = nil, Traffic{}
	w.m = New(w.settings, Options{Jitter: func(d time.Duration) time.Duration { return d }, NoncePrefix: w.now.String()})
	w.now = w.now.Add(time.Millisecond)
}

func (w *world) dropConnection() {
	if w.connected && w.endsWithConnection {
		w.loseSession()
	}
	w.connected, w.reading = false, false
}

func (w *world) loseSession() {
	w.session, w.queue = false, nil
	clear(w.subscriptions)
}

func (w *world) seed(filters ...string) {
	if w.record == nil {
		w.record = &ledger.Record{}
	}
	if err := w.record.Seed(filters...); err != nil {
		w.t.Fatalf("seed: %v", err)
	}
	w.record.Revision++
}

func (w *world) publish(message router.Message) {
	var one queued
	for _, filter := range slices.Sorted(maps.Keys(w.subscriptions)) {
		if !router.Match(filter, message.Topic) {
			continue
		}
		one.message, one.filters = message, append(one.filters, filter)
		if id := w.subscriptions[filter]; id != 0 {
			one.ids = append(one.ids, id)
		}
		if w.copyPerFilter && w.identifiers {
			w.queue, one = append(w.queue, one), queued{}
		}
	}
	if one.filters != nil {
		w.queue = append(w.queue, one)
	}
}

func (w *world) send(topic string) { w.publish(router.Message{Topic: topic, QoS: 1}) }

// deliver hands the reader the oldest queued message, as the driver's intake would.
func (w *world) deliver() bool {
	if !w.reading || w.silent || len(w.queue) == 0 {
		return false
	}
	next := w.queue[0]
	verdict := new(classify.Classifier).Classify(w.m.Table(), &next.message, next.ids)
	switch {
	case verdict.Replay != nil && verdict.Replay.Held:
		w.reading = false
		w.m.Held(verdict.Replay, next.message.Topic, next.ids)
		return true
	case verdict.Marker != "":
		w.m.MarkerReturned(verdict.Marker)
	default:
		w.checkHandled(next, verdict)
		w.traffic.Routed++
	}
	if verdict.Replay != nil {
		w.m.Replayed(w.now, verdict.Replay)
	}
	for _, route := range verdict.Routes {
		w.routed = append(w.routed, route.Rewrite(next.message.Topic))
	}
	if verdict.Park {
		w.parked = append(w.parked, next.message.Topic)
	}
	w.queue = w.queue[1:]
	return true
}

// checkHandled is the first invariant: no delivery is acknowledged unhandled.
// The broker knows which filters it was for, whatever the session concluded.
func (w *world) checkHandled(acked queued, verdict classify.Verdict) {
	mayDrain := w.settings.Policy != classify.Hold || w.m.task != nil
	for _, filter := range acked.filters {
		taken := slices.ContainsFunc(verdict.Routes, routeOf(filter).SameDelivery)
		if !taken && (!verdict.Park || !mayDrain) {
			w.t.Fatalf("%s for %s was acknowledged unhandled: %+v", acked.message.Topic, filter, verdict)
		}
		wanted := slices.ContainsFunc(w.settings.Routes, func(r router.Route) bool {
			return r.SameDelivery(routeOf(filter)) && router.Match(r.Filter, acked.message.Topic)
		})
		if f := w.m.cache.record.Find(filter); !wanted && !mayDrain && !f.Wanted() {
			w.t.Fatalf("a replay of %s for %s was acknowledged under fail_closed", acked.message.Topic, filter)
		}
	}
}

// checkCovered is the second: the ledger has every filter that the broker has, or holds a message for.
func (w *world) checkCovered() {
	filters := slices.Collect(maps.Keys(w.subscriptions))
	for _, waiting := range w.queue {
		filters = append(filters, waiting.filters...)
	}
	for _, filter := range filters {
		if w.record == nil || w.record.Find(filter) == nil {
			w.t.Fatalf("the broker has %s and the ledger does not", filter)
		}
	}
}

// step decides an action or performs the one decided, so that events can fall between the two.
func (w *world) step() {
	if w.action != nil {
		action := w.action
		w.action = nil
		w.perform(action)
		w.checkCovered()
		return
	}
	if w.m.conn != nil && !w.connected {
		w.m.Disconnected(w.now, errInjected)
	}
	w.m.Observe(w.now, w.traffic)
	w.action = w.m.Next(w.now)
}

// runFor lets time pass, with the broker delivering whenever it can.
func (w *world) runFor(d time.Duration) { w.run(d, func() bool { return false }) }

func (w *world) run(limit time.Duration, done func() bool) bool {
	for end, idle := w.now.Add(limit), 0; w.now.Before(end); idle++ {
		if done() {
			return true
		}
		before := w.now
		if !w.deliver() {
			w.step()
		}
		if w.now != before {
			idle = 0
		} else if idle > 10000 {
			w.t.Fatalf("the machine spins on %#v", w.action)
		}
	}
	return false
}

func (w *world) state() string {
	state, _ := w.m.State()
	return state
}

func (w *world) reach(state string) {
	w.t.Helper()
	if !w.run(time.Hour, func() bool { return w.state() == state }) {
		reason, advice := w.m.Trouble()
		w.t.Fatalf("the session is %s, not %s: %s %s %+v", w.state(), state, reason, advice, w.m.Filters())
	}
}

func (w *world) perform(action Action) {
	switch a := action.(type) {
	case Wait:
		if a.Until.After(w.now) && (w.connected || w.m.conn == nil) {
			w.now = w.now.Add(max(a.Until.Sub(w.now), time.Second/2)) // coarse, to keep the tests quick
		}
	case Acquire:
		w.m.Acquired()
	case GiveUpLease:
		w.leaseReleased = a.Release
	case Load:
		record, err := w.load()
		w.m.Loaded(w.now, record, err)
	case Save:
		record, err := w.save(a.Edit)
		w.m.Saved(w.now, a.Edit, record, err)
	case Remove:
		w.remove()
	case AbandonOutbox:
		w.m.OutboxAbandoned(w.now, w.traffic.Queued, nil)
		w.traffic.Queued = 0
	default:
		w.performOnBroker(action)
	}
}

func (w *world) load() (ledger.Record, error) {
	switch {
	case w.storeDown:
		w.now = w.now.Add(w.storeDelay)
		return ledger.Record{}, errInjected
	case w.record == nil:
		return ledger.Record{}, ledger.ErrNoRecord
	}
	return w.record.Clone(), nil
}

func (w *world) save(edit Edit) (ledger.Record, error) {
	record, err := w.load()
	if err != nil && (w.storeDown || !edit.Create) {
		return record, err
	}
	if err := edit.Apply(&record); err != nil {
		w.t.Fatalf("apply: %v", err)
	}
	record.Revision++
	w.record = new(record.Clone())
	if w.losesWriteAck {
		return ledger.Record{}, errInjected
	}
	return record, nil
}

func (w *world) remove() {
	if w.storeDown {
		w.m.Removed(errInjected)
		return
	}
	w.record = nil
	w.m.Removed(nil)
}

func (w *world) performOnBroker(action Action) {
	switch a := action.(type) {
	case Dial:
		w.dial(a)
	case Serve:
		w.reading = w.connected
	case Hangup:
		w.dropConnection()
		w.m.Disconnected(w.now, nil)
	case Probe:
		if w.silent {
			w.silent = false
			w.dropConnection()
		} else if w.connected {
			w.m.Probed(a)
		}
	case SendMarker:
		if w.connected {
			w.publish(*classify.Marker(a.Topic, a.Nonce))
		}
		w.m.MarkerSent(w.connected)
	case Subscribe:
		var answers []Answer
		for _, s := range a.Subscriptions {
			answers = append(answers, w.subscribe(s))
		}
		w.m.Subscribed(w.now, a, answers)
	case Unsubscribe:
		var answers []Answer
		for _, filter := range a.Filters {
			answers = append(answers, w.unsubscribe(filter))
		}
		w.m.Unsubscribed(w.now, a, answers)
	}
}

func (w *world) dial(a Dial) {
	if w.brokerDown {
		w.m.DialFailed(w.now, errInjected)
		return
	}
	if a.CleanStart {
		w.loseSession()
	}
	present := w.session
	w.session, w.connected, w.endsWithConnection = true, true, a.CleanStart
	w.m.Connected(w.now, a, Facts{SessionPresent: present, Identifiers: w.identifiers, MaxQoS: 2})
}

func (w *world) subscribe(s Subscription) Answer {
	code, odd := w.subackCodes[s.Filter]
	if !odd {
		code = s.QoS
	}
	if !w.connected {
		return Answer{Err: errInjected}
	}
	if code < firstRefusalCode {
		w.subscriptions[s.Filter] = s.ID
	}
	return Answer{Code: code}
}

func (w *world) unsubscribe(filter string) Answer {
	if w.hangsUpOnUnsubscribe {
		w.dropConnection()
	}
	if !w.connected {
		return Answer{Err: errInjected}
	}
	if w.refusesUnsubscribe {
		return Answer{Code: 0x87}
	}
	if _, had := w.subscriptions[filter]; !had {
		return Answer{Code: 0x11}
	}
	delete(w.subscriptions, filter)
	return Answer{}
}
