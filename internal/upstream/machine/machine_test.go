package machine

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/upstream/classify"
	"holdfast/ledger"
)

func (w *world) expect(holds bool, what string) {
	w.t.Helper()
	if !holds {
		reason, advice := w.m.Trouble()
		w.t.Fatalf("expected %s; the session is %s (%s: %s) with %+v", what, w.state(), reason, advice, w.m.Filters())
	}
}

func (w *world) expectTrouble(reason string, words ...string) {
	w.t.Helper()
	got, advice := w.m.Trouble()
	w.expect(got == reason, "the reason "+reason)
	for _, word := range words {
		w.expect(strings.Contains(advice, word), "advice with "+word)
	}
}

func (w *world) filterState(filter string) ledger.State { return w.record.Find(filter).State }

func (w *world) subscribed(filter string) bool {
	_, has := w.subscriptions[filter]
	return has
}

func running(t *testing.T, filters ...string) *world {
	w := newWorld(t, filters...)
	w.reach(StateFull)
	return w
}

// pinned restarts without the commands route, with a command waiting on the broker.
func pinned(t *testing.T, policy classify.Policy) *world {
	w := running(t, commands, telemetry)
	w.crash()
	w.send("cmd/1")
	w.want(telemetry)
	w.setPolicy(policy)
	return w
}

func TestUnknownSessionNeedsABaseline(t *testing.T) {
	w := newWorld(t, telemetry)
	w.session = true
	w.reach(StateTerminal)
	w.runFor(time.Hour)
	w.expectTrouble(ReasonBaselineRequired, "ledger seed cloud")
	w.expect(w.record == nil && w.m.Counters().Connections == 1, "no record and no second connection")

	w.seed(commands)
	w.subscriptions[commands] = 0
	w.reach(StateFull)
	w.expect(w.filterState(commands) == ledger.Retired && !w.subscribed(commands), "the seeded filter to be removed")
}

func TestSessionThatOnlySendsNeedsNoBaselineUntilItReceives(t *testing.T) {
	w := newWorld(t)
	w.session = true
	w.reach(StateFull)
	_, err := w.begin(Reset)
	w.expect(w.record == nil && errors.Is(err, ErrNoBaseline), "no record, and no task that needs one")

	w.want(telemetry)
	w.reach(StateTerminal)
	w.expectTrouble(ReasonBaselineRequired, "ledger seed cloud")
	w.expect(!w.subscribed(telemetry), "no subscription")
	w.want()
	w.reach(StateFull)

	w.queue = append(w.queue, queued{})
	w.queue[0].message.Topic, w.queue[0].message.QoS = "t/forgotten", 1
	w.reach(StateTerminal)
	w.want()
	w.runFor(time.Minute)
	w.expectTrouble(ReasonBaselineRequired, "t/forgotten")
	w.expect(len(w.queue) == 1 && w.record == nil, "an unacknowledged delivery")
	w.want(telemetry)
	w.seed(telemetry)
	w.reach(StateFull)
	w.expect(slices.Equal(w.routed, []string{"t/forgotten"}), "the delivery to take its route")
}

func TestSessionWithoutABaselineCanBeAbandoned(t *testing.T) {
	w := newWorld(t)
	w.session = true
	w.reach(StateFull)
	task := &Task{Kind: Retire, Abandon: true}
	w.expect(w.m.Begin(w.now, task) == nil, "the task to start")
	w.runFor(time.Minute)
	w.expect(task.Done && task.Err == nil && w.session && !w.connected, "the broker's unknown session to be left alone")
}

func TestQoS1IsEnoughForARouteWithQoS2(t *testing.T) {
	w := newWorld(t, telemetry)
	w.settings.Routes[0].QoS, w.subackCodes[telemetry] = 2, 1
	w.crash()
	w.reach(StateFull)
	w.expectTrouble("")
}

func TestStoreOutageIsNotAnEmptyLedger(t *testing.T) {
	w := newWorld(t, telemetry)
	w.storeDown = true
	w.runFor(time.Minute)
	w.expectTrouble(ReasonStoreUnavailable)
	w.expect(w.m.Counters().Connections == 0, "no connection")
	w.storeDown = false
	w.reach(StateFull)
}

func TestVanishedRecordIsNotRecreated(t *testing.T) {
	w := running(t)
	w.record = nil
	w.runFor(time.Minute)
	w.expect(w.record == nil, "no new record")
	w.want(telemetry)
	w.reach(StateTerminal)
	w.expectTrouble(ReasonBaselineRequired)
}

func TestLostSessionIsCountedAndSubscribedAgain(t *testing.T) {
	w := running(t, telemetry)
	w.dropConnection()
	w.loseSession()
	w.runFor(time.Minute)
	w.expect(w.m.Counters().SessionsLost == 1 && w.subscribed(telemetry) && w.state() == StateFull, "one lost session")
}

func TestRefusedOrLoweredFilterIsRetried(t *testing.T) {
	for code, reason := range map[byte]string{0x87: ReasonFilterRefused, 0: ReasonQoSLowered} {
		w := newWorld(t, commands, telemetry)
		w.subackCodes[commands] = code
		w.runFor(time.Minute)
		w.send("t/1")
		w.runFor(time.Second)
		w.expectTrouble(reason, commands)
		_, level := w.m.State()
		w.expect(level == api.LevelConnected && len(w.routed) == 1, "other routes to flow below full")
		clear(w.subackCodes)
		w.reach(StateFull)
		w.expect(w.m.Counters().Connections == 1, "no reconnect")
	}
}

func TestRefusedUnsubscribeIsNamedAndRetried(t *testing.T) {
	w := running(t, commands)
	w.refusesUnsubscribe = true
	w.want()
	w.runFor(20 * grace)
	w.expectTrouble(ReasonUnsubscribeFailed, commands)
	w.expect(w.filterState(commands) == ledger.Retiring && w.m.Filters()[0].UnsubackCode == "0x87", "no retirement, and the broker's code")
	w.refusesUnsubscribe = false
	w.reach(StateFull)
}

func TestAddingAFilterDoesNotReconnect(t *testing.T) {
	w := running(t, telemetry)
	w.want(telemetry, commands)
	w.expect(w.state() != StateFull, "the status to change at once")
	w.reach(StateFull)
	w.expect(w.m.Counters().Connections == 1 && w.subscribed(commands), "one connection")
}

func TestRemovalReconnectsAndWatchesAWholeWindow(t *testing.T) {
	w := running(t, commands, telemetry)
	w.want(telemetry)
	w.reach(StateVerifying)
	w.expect(w.m.Counters().Connections == 2 && !w.subscribed(commands), "UNSUBSCRIBE and a reconnect")
	w.runFor(grace - 2*time.Second)
	w.dropConnection()
	w.runFor(grace - 2*time.Second)
	w.expect(w.filterState(commands) == ledger.Retiring, "a cut to restart the window")
	w.reach(StateFull)
	w.expect(w.filterState(commands) == ledger.Retired, "a tombstone")
}

func TestSilenceWhileWeStallProvesNothing(t *testing.T) {
	w := running(t, commands)
	w.want()
	for range 100 {
		w.traffic.StalledAt = w.now
		w.runFor(time.Second)
	}
	w.expect(w.filterState(commands) == ledger.Retiring, "no retirement")
	w.reach(StateFull)
}

func TestSilenceOfADeadLinkProvesNothing(t *testing.T) {
	w := running(t, commands)
	w.setPolicy(classify.Drain)
	w.want()
	w.reach(StateVerifying)
	w.silent = true
	w.replay()
	w.reach(StateFull)
	w.expect(len(w.routed) == 1, "the replay to come before full")
}

func TestStoreOutageStopsARemoval(t *testing.T) {
	w := running(t, commands)
	w.storeDown = true
	w.want()
	w.send("cmd/1")
	w.runFor(10 * grace)
	w.expectTrouble(ReasonStoreUnavailable)
	w.expect(w.state() != StateFull && w.subscribed(commands) && len(w.routed) == 1, "the old route to go on")
	w.storeDown = false
	w.reach(StateFull)
}

func TestHungStoreDoesNotKeepTheLinkDown(t *testing.T) {
	w := running(t, telemetry)
	w.storeDown, w.storeDelay = true, 5*time.Second
	w.want(telemetry, commands)
	w.dropConnection()
	w.runFor(time.Minute)
	w.expect(w.reading && !w.subscribed(commands), "a connection, and no unrecorded filter")
}

func TestReplayFailsClosedUntilTheRouteIsRestored(t *testing.T) {
	w := pinned(t, classify.Hold)
	w.reach(StateTerminal)
	w.want(telemetry, audit)
	w.runFor(time.Hour)
	w.expectTrouble(ReasonMigrationRequired, commands, "managed-filter-migration.md", "old configuration must be restored")
	w.expect(len(w.queue) == 1 && !w.connected && w.record.Find(commands).Unsubscribed, "an unacknowledged replay and a recorded UNSUBACK")

	w.want(telemetry, commands)
	w.reach(StateFull)
	w.expect(slices.Equal(w.routed, []string{"plant/cmd/1"}), "the command")
}

func TestReplayPolicies(t *testing.T) {
	w := pinned(t, classify.Drain)
	w.reach(StateFull)
	w.expect(len(w.routed) == 1 && w.parked == nil, "the recorded route to take it")
	w = pinned(t, classify.Park)
	w.reach(StateFull)
	w.expect(w.routed == nil && len(w.parked) == 1, "a dead letter")
}

func (w *world) replay() {
	w.queue = append(w.queue, queued{filters: []string{commands}, ids: []uint32{w.record.Find(commands).SubscriptionID}})
	last := &w.queue[len(w.queue)-1].message
	last.Topic, last.QoS = "cmd/late", 1
}

func TestLateReplayTakesBackARetirement(t *testing.T) {
	w := running(t, commands)
	w.want()
	w.reach(StateFull)
	w.replay()
	w.reach(StateTerminal)
	w.expect(w.filterState(commands) == ledger.Retiring, "the filter to be retiring again")
}

func TestReconcileTimeoutFailsClosedAndIsRetried(t *testing.T) {
	w := pinned(t, classify.Drain)
	for range 30 {
		w.runFor(grace / 2)
		w.replay()
	}
	w.expectTrouble(ReasonReconcileTimeout, commands)
	w.expect(w.filterState(commands) == ledger.Retiring, "no retirement")
	w.reach(StateFull)
	w.expectTrouble("")
}

func TestDrainEndsDespiteLiveTrafficThatLooksLikeReplays(t *testing.T) {
	w := newWorld(t, commands, audit)
	w.identifiers = false
	w.setPolicy(classify.Drain)
	w.reach(StateFull)
	w.want(audit)
	for range 2 * grace / time.Second {
		w.send("cmd/1")
		w.runFor(time.Second)
	}
	w.expect(w.state() == StateFull, "the migration to finish")
}

func TestBarrierEndsTheWindowEarly(t *testing.T) {
	w := pinned(t, classify.Drain)
	w.settings.BarrierTopic = barrierTopic
	w.crash()
	start := w.now
	w.reach(StateFull)
	w.runFor(time.Second)
	w.expect(w.now.Sub(start) < grace/2 && !w.subscribed(barrierTopic) && len(w.m.Filters()) == 2, "an early end and no barrier left")
}

func TestBrokerThatHangsUpOnUnsubscribeLeavesTimeForTheOutbox(t *testing.T) {
	w := running(t, commands)
	w.hangsUpOnUnsubscribe = true
	w.want()
	w.runFor(10 * time.Minute)
	w.expectTrouble(ReasonUnsubscribeFailed, commands)
	w.expect(w.state() != StateFull && w.m.Counters().Connections < 30, "few, long connections below full")
}

func TestTerminalSessionAbandonsItsLease(t *testing.T) {
	w := pinned(t, classify.Hold)
	w.settings.Exclusive = true
	w.crash()
	w.reach(StateTerminal)
	w.runFor(time.Minute)
	w.expect(!w.m.owner && !w.leaseReleased && w.state() == StateTerminal, "a lease that runs out")
}

func TestTerminalSessionStandsByOnceAnotherOwnerHasFinished(t *testing.T) {
	w := pinned(t, classify.Hold)
	w.settings.Exclusive = true
	w.crash()
	w.reach(StateTerminal)
	w.runFor(time.Minute)
	w.queue = nil
	w.record.MarkRetired(commands)
	w.record.Revision++
	w.reach(StateStandby)
}

func TestLateReplayStaysTerminalThoughTheStoreMissedIt(t *testing.T) {
	w := running(t, commands)
	w.settings.Exclusive = true
	w.want()
	w.crash()
	w.reach(StateFull)
	w.storeDown = true
	w.replay()
	w.reach(StateTerminal)
	w.runFor(time.Minute)
	w.storeDown = false
	w.runFor(time.Minute)
	w.expect(w.state() == StateTerminal && w.m.Counters().Connections == 2, "no new attempt")
}

func TestResetEndsLiveTrafficThatLooksLikeReplays(t *testing.T) {
	w := newWorld(t, commands, audit)
	w.identifiers = false
	w.reach(StateFull)
	w.want(audit)
	w.reach(StateFull)
	w.send("cmd/1")
	w.reach(StateTerminal)
	w.expectTrouble(ReasonMigrationRequired, "session reset cloud")
	w.expect(w.command(Reset, func() {}).Err == nil, "the reset to finish")
	w.send("cmd/1")
	w.runFor(time.Minute)
	w.expect(w.state() == StateFull && len(w.queue) == 0, "ordinary traffic")
}

func TestEphemeralSessionSparesADurableRecord(t *testing.T) {
	w := running(t, commands)
	w.settings.Ephemeral = true
	w.crash()
	w.runFor(time.Minute)
	w.expectTrouble(ReasonMigrationRequired, "session retire cloud")
	w.expect(w.subscribed(commands), "no clean start")
}

func (w *world) command(kind Kind, meanwhile func()) *Task {
	w.t.Helper()
	task, err := w.begin(kind)
	w.expect(err == nil, "the task to start")
	for !task.Done {
		meanwhile()
		w.run(time.Second, func() bool { return task.Done })
	}
	return task
}

func TestDrainTaskDrainsOnce(t *testing.T) {
	w := pinned(t, classify.Hold)
	w.reach(StateTerminal)
	task := w.command(Drain, func() {})
	w.expect(task.Err == nil && task.Replays == 1 && w.state() == StateFull, "one drained replay")
	w.replay()
	w.reach(StateTerminal)
}

func TestVerifyTask(t *testing.T) {
	w := running(t, telemetry)
	w.expect(w.command(Verify, func() {}).Backlog == Quiet, "quiet")
	w.expect(w.command(Verify, func() { w.send("t/1") }).Backlog == Flowing, "flowing")
	w.settings.BarrierTopic = barrierTopic
	w.want(telemetry)
	w.expect(w.command(Verify, func() { w.send("t/1") }).Backlog == Empty, "proof")
}

func TestResetTaskStopsLiveTrafficBeforeTheCleanStart(t *testing.T) {
	w := running(t, commands, telemetry)
	w.want(telemetry)
	w.reach(StateFull)
	accepted := 0
	task := w.command(Reset, func() {
		w.send("t/1")
		when(w.subscribed(telemetry), func() { accepted++ })
	})
	w.runFor(time.Second)
	w.expect(task.Err == nil && task.Gap >= grace && len(w.routed) == accepted, "all that the broker queued, and the gap")
	w.expect(len(w.record.Filters) == 1 && w.state() == StateFull && w.m.Counters().SessionsLost == 0, "no tombstone and no lost session")
}

func TestResetTaskDrainsWhatIsQueuedBehindTheMarker(t *testing.T) {
	w := newWorld(t, telemetry)
	w.settings.BarrierTopic = barrierTopic
	w.crash()
	w.reach(StateFull)
	task, _ := w.begin(Reset)
	w.run(time.Minute, func() bool { return len(w.queue) > 0 })
	w.send("t/1")
	for w.deliver(); !task.Done; w.step() { // the broker is slow with the next one
		if w.m.conn != nil && w.m.conn.number > 1 {
			w.deliver()
		}
	}
	w.expect(task.Err == nil && len(w.routed) == 1 && task.Gap < grace, "the message from before the gap, and a short gap")
}

func TestResetTaskNeedsTheStore(t *testing.T) {
	w := running(t, telemetry)
	task := w.command(Reset, func() { w.storeDown = true })
	w.expect(errors.Is(task.Err, errInjected) && w.subscribed(telemetry), "no clean start")
	_, err := w.begin(Retire)
	w.expect(errors.Is(err, errInjected), "a refusal at once")
}

func TestTasksEndFiltersThatTheBrokerWillNotUnsubscribe(t *testing.T) {
	for _, kind := range []Kind{Reset, Retire} {
		w := pinned(t, classify.Hold)
		w.settings.BarrierTopic, w.refusesUnsubscribe = barrierTopic, true
		w.crash()
		task := w.command(kind, func() {})
		w.expect(task.Err == nil && len(w.routed) == 1 && !w.subscribed(commands), "a drained and ended session")
	}
}

func TestRetireTaskWatchesAgainAfterALateReplay(t *testing.T) {
	w := running(t, commands)
	w.traffic.Queued = 1
	task, _ := w.begin(Retire)
	w.run(time.Hour, func() bool { return task.in(emptying) })
	w.replay()
	w.traffic.Queued = 0
	w.runFor(grace / 2)
	w.expect(w.session && !task.Done, "a new window")
	w.runFor(grace)
	w.expect(task.Done && task.Err == nil, "the task to finish")
}

func TestRetireTaskWaitsForTheOutbox(t *testing.T) {
	w := pinned(t, classify.Hold)
	w.traffic.Queued = 100
	task := w.command(Retire, func() {
		w.expect(w.session && w.record != nil || w.traffic.Queued == 0, "the session to last while messages are queued")
		w.traffic.Queued = max(w.traffic.Queued-1, 0)
	})
	w.runFor(time.Minute)
	w.expect(task.Err == nil && len(w.routed) == 1 && !w.session && w.record == nil, "nothing left")
	w.expectTrouble(ReasonRetired)
}

func TestAbandonGivesUpABrokerThatTurnsOutToBeGone(t *testing.T) {
	w := pinned(t, classify.Hold)
	w.reach(StateTerminal)
	w.brokerDown, w.traffic.Queued = true, 3
	task := &Task{Kind: Retire, Abandon: true}
	w.expect(w.m.Begin(w.now, task) == nil, "the task to start")
	w.loseSession()
	w.runFor(time.Minute)
	w.expect(task.Done && task.Err == nil && task.Abandoned == 3 && !task.BrokerSessionEnded && w.record == nil, "an abandoned session")
}

func TestRetireTaskNeedsTheBroker(t *testing.T) {
	w := running(t, telemetry)
	w.brokerDown = true
	w.dropConnection()
	w.expect(errors.Is(w.command(Retire, func() {}).Err, ErrOffline), "a refusal")
	w.brokerDown = false
	w.reach(StateFull)
	w.expect(w.subscribed(telemetry), "the session to carry on")
}
