package migration

import (
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
)

func eachProtocol(t *testing.T, test func(t *testing.T, protocol string)) {
	t.Parallel()
	for _, protocol := range []string{"5", "3.1.1"} {
		t.Run(protocol, func(t *testing.T) { test(t, `protocol: "`+protocol+`"`) })
	}
}

func TestFailClosedUntilAReloadRestoresTheRoute(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		s := startSite(t, protocol, commands)
		handler := s.handler()
		s.Stop()
		s.publish(commandTopic, 0, 30)
		s.restart(audit) // an audit route does not stand in
		s.expectTerminal("migration_required")
		s.Kill()
		s.Start()
		s.expectTerminal("migration_required")

		s.Reload(s.config(commands, audit))
		s.WaitLevel(api.LevelFull)
		handler.ExpectAll(30)
	})
}

func TestDrainUnderLiveTraffic(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		s := startSite(t, protocol+", on_pinned_replay: drain", commands, telemetry)
		handler, data := s.handler(), rig.StartCollector(t, s.Address, "data", "site1/data/#")
		peer := rig.StartCollector(t, s.upstream.Address, "peer", commandFilter)
		commandStream := rig.StartStream(t, s.upstream.Address, commandTopic, time.Millisecond)
		dataStream := rig.StartStream(t, s.upstream.Address, "site1/data/1", time.Millisecond)
		s.proxy.Down()
		commandStream.WaitMore(200)
		s.Reload(s.config(telemetry))
		s.proxy.Up()

		s.expectRetired()
		commandStream.WaitMore(20)
		sent := commandStream.Stop()
		data.ExpectAll(dataStream.Stop())
		s.Await("every command to reach the handler or the peer", func() bool {
			got := map[int]bool{}
			for _, number := range append(handler.Firsts(), peer.Firsts()...) {
				got[number] = true
			}
			return len(got) >= sent
		})
		if s.Metric("holdfast_session_replays_total") == 0 {
			t.Fatal("there was no replay to drain")
		}
	})
}

func TestDeadLetterParksDurablyAndRedrives(t *testing.T) {
	s := startSite(t, "on_pinned_replay: dead_letter", commands)
	handler := s.handler()
	s.pin(40)
	s.restart()
	s.expectRetired()
	s.Kill()
	s.Start()
	if parked := s.Status().DeadLetters; parked != 40 || len(handler.Firsts()) != 0 {
		t.Fatalf("%d parked and %d delivered", parked, len(handler.Firsts()))
	}
	s.MustRun("dlq", "redrive", "--reason", "pinned_replay")
	handler.ExpectAll(40)
}

func TestCoveringRouteMakesAReplayOrdinary(t *testing.T) {
	s := startSite(t, "", commands)
	handler := s.handler()
	s.pin(30)
	s.restart(strings.Replace(commands, commandFilter, "site1/#", 1))
	s.expectRetired()
	handler.ExpectAll(30)
}

func TestMigrationResumesAfterSIGKILL(t *testing.T) {
	s := startSite(t, "on_pinned_replay: drain, receive_maximum: 10", commands)
	handler := s.handler()
	s.pin(600)
	s.proxy.SetDelay(5 * time.Millisecond)
	s.restart()
	for range 4 {
		delivered := len(handler.Firsts())
		s.Await("progress", func() bool { return len(handler.Firsts()) > delivered || s.Session("cloud").State == "verifying" })
		s.Kill()
		s.Start()
	}
	s.expectRetired()
	handler.ExpectAll(600)
}

func TestBarrierEndsALongWindow(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		s := startSite(t, protocol+", on_pinned_replay: drain, unmatched_grace: 4m, "+barrier, commands, audit)
		handler := s.handler()
		markers := rig.Connect(t, s.Address, rig.ClientOptions{ID: "auditor"}).Subscribe("audit/holdfast/#", 1)
		s.proxy.Down()
		s.publish(commandTopic, 0, 300)
		s.Reload(s.config(audit))
		s.proxy.Up()
		s.expectRetired()
		handler.ExpectAll(300)
		rig.Contains(t, s.MustRun("migrate", "verify", "cloud", "--json"), `"backlog": "empty"`)
		if len(markers.Messages()) > 0 {
			t.Fatal("a marker reached a route")
		}
	})
}

func TestAdoptingASessionWithSeededFilters(t *testing.T) {
	s := newSite(t, "on_pinned_replay: drain", commands)
	s.asBridge().Subscribe(commandFilter, 1).Subscribe("legacy/#", 1).Close()
	s.publish(commandTopic, 0, 10)
	s.publish("legacy/1", 0, 3)
	s.Start()
	handler := s.handler()
	rig.Contains(t, s.expectTerminal("baseline_required").Advice, "ledger seed cloud")
	rig.Contains(t, s.mustFail("session", "reset", "cloud", "--yes"), "ledger seed cloud")

	s.MustRun("ledger", "seed", "cloud", commandFilter, "legacy/#", "wrong/#")
	s.WaitLevel(api.LevelFull)
	handler.ExpectAll(10)
	had, never := s.filter("legacy/#"), s.filter("wrong/#")
	if had.State != "retired" || had.UnsubackCode != "0x00" || never.UnsubackCode != "0x11" || s.Status().DeadLetters != 3 {
		t.Fatalf("want three parked replays and both UNSUBACK codes: %+v", s.Status())
	}
}

func TestAnotherProgramsIdentifierIsNotTakenForOurs(t *testing.T) {
	s := newSite(t, "", audit)
	bridge := s.asBridge()
	if _, err := bridge.Paho.Subscribe(t.Context(), &paho.Subscribe{
		Properties:    &paho.SubscribeProperties{SubscriptionIdentifier: new(2)},
		Subscriptions: []paho.SubscribeOptions{{Topic: commandFilter, QoS: 1}},
	}); err != nil {
		t.Fatal(err)
	}
	bridge.Close()
	s.publish(commandTopic, 0, 1)
	s.MustRun("ledger", "seed", "cloud", commandFilter) // the audit's filter is recorded second
	s.Start()
	rig.Contains(t, s.expectTerminal("migration_required").Advice, commandFilter)
}
