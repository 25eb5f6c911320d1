package migration

import (
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

const migrationRunbook = "managed-filter-migration.md"

func (s *site) keep(file string, routes ...string) {
	testenv.WriteFile(s.t, s.Path(file), s.Complete(s.config(routes...)))
}

// expectPeerGetsAll shows that the node no longer takes a share of the commands.
func (s *site) expectPeerGetsAll() {
	peer := rig.StartCollector(s.t, s.upstream.Address, "peer", commandFilter)
	s.publish(commandTopic, 0, 10)
	peer.ExpectAll(10)
}

func TestRunbookCutover(t *testing.T) {
	s := startSite(t, exclusive, commands, telemetry)
	handler := s.handler()
	s.publish(commandTopic, 0, 50)
	s.keep("holdfast.new.yaml", telemetry)

	rig.Contains(t, s.follow(migrationRunbook, "Cutover "), "only quiet", commandFilter)
	handler.ExpectAll(50)
	s.expectRetired()
	s.expectPeerGetsAll()
}

func TestRunbookByHand(t *testing.T) {
	s := startSite(t, exclusive+", "+barrier, commands, telemetry, uplink)
	handler := s.handler()
	s.keep("holdfast.old.yaml", commands, telemetry, uplink)
	s.keep("holdfast.new.yaml", telemetry, uplink)
	s.pin(50)
	s.restart(telemetry, uplink)

	session := s.expectTerminal("migration_required")
	rig.Contains(t, session.Advice, commandFilter, "old configuration must be restored", migrationRunbook)
	if session.ExpiresAt.IsZero() || s.filter(commandFilter).State != "retiring" {
		t.Fatalf("want an expiry and a retiring filter: %+v", session)
	}
	outbound := rig.StartCollector(t, s.upstream.Address, "outbound", "up/#")
	rig.Connect(t, s.Address, rig.ClientOptions{ID: "sensor"}).Publish("up/1", "0")

	rig.Contains(t, s.follow(migrationRunbook, "By hand "), "proven empty")
	handler.ExpectAll(50)
	outbound.ExpectAll(1)
	s.expectPeerGetsAll()
	s.expectRetired()
}

func TestRunbookOneCommand(t *testing.T) {
	s := startSite(t, exclusive, commands, telemetry)
	handler := s.handler()
	s.pin(2000)
	s.restart(telemetry)
	s.expectTerminal("migration_required")
	rig.Contains(t, s.mustFail("migrate", "verify", "cloud"), "migration_required", "migrate drain")

	rig.Contains(t, s.follow(migrationRunbook, "one-command"), "Drained 2000 replays")
	handler.ExpectAll(2000)
	s.expectRetired()
	s.expectPeerGetsAll()
}

func TestDrainNamesTheHolderOfTheLease(t *testing.T) {
	s := startSite(t, exclusive, commands)
	s.pin(5)
	s.restart()
	token := s.expectTerminal("migration_required").Lease.Token
	rig.Contains(t, s.MustRun("ledger", "show", "cloud"), "retiring")

	store := "stores: {managed_subscriptions: {path: " + s.Path("data", "ledger.db") + "}}\n"
	other := rig.Start(t, "node_id: other-node\n"+store+s.config(commands))
	other.WaitLevel(api.LevelFull)
	if got := other.Session("cloud").Lease.Token; got <= token {
		t.Fatalf("token %d after %d", got, token)
	}
	rig.Contains(t, s.mustFail("migrate", "drain", "cloud"), "other-node")
	s.expectTerminal("migration_required")
}
