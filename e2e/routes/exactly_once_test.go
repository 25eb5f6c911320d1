package routes_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

const downOnce = down + ", exactly_once: true, on_no_subscriber: dead_letter"

// withholdAcks has the node take messages whose PUBREC never reaches the upstream. With no subscriber, each copy is a dead letter.
func (s *site) withholdAcks(messages ...string) {
	s.t.Helper()
	want := s.Status().DeadLetters + len(messages)
	s.link.SilenceRequests()
	send(s.t, s.cloud.Address, 2, false, messages...)
	s.Await("the deliveries to be synced", func() bool {
		return s.Status().DeadLetters == want && s.Metric("holdfast_session_unacknowledged_messages") == 0
	})
}

func (s *site) expectLetters(want int) {
	s.t.Helper()
	s.WaitLevel(api.LevelFull)
	end := subscribe(s.t, s.Address, "down/end")
	defer end.Close()
	send(s.t, s.cloud.Address, 2, false, "down/end=end")
	end.ExpectPayloads("end")
	if got := s.Status().DeadLetters; got != want {
		s.t.Fatalf("%d copies came, want %d", got, want)
	}
}

func TestADeliveryThatComesAgainHasNoSecondEffect(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"5", "3.1.1"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.WriteConfig(s.config(", ack_after: write, protocol: "+protocol, downOnce))
			s.startFull()
			s.withholdAcks("down/a=same", "down/a=same", "down/a=other")
			s.Kill()
			s.link.Mend()
			s.Start()
			s.expectLetters(3)

			s.withholdAcks("down/a=same")
			s.flap()
			s.expectLetters(4)
			if session, route := s.Session("cloud"), s.Route("down"); session.Reason != "" || route.InDoubt != 0 {
				t.Fatalf("%+v, %+v", session, route)
			}
		})
	}
}

func (s *site) expectAtLeastOnce(cause string, inDoubt uint64) {
	s.t.Helper()
	if session, route := s.Session("cloud"), s.Route("down"); session.Reason != "at_least_once" || route.InDoubt != inDoubt {
		s.t.Fatalf("%+v, %+v", session, route)
	}
	rig.Contains(s.t, s.MustRun("status"), "at_least_once", cause)
}

func TestALostSessionIsNamedAndItsPacketIDsSwallowNothing(t *testing.T) {
	t.Parallel()
	s := startSite(t, downOnce)
	s.withholdAcks("down/a=tick", "down/a=tick")
	s.cutLink()
	s.cloud.Kill()
	s.cloud.Start()
	s.restoreLink()
	send(t, s.cloud.Address, 2, false, "down/a=tick", "down/a=tick")
	s.expectLetters(4)
	s.expectAtLeastOnce("lost our session", 2)
}

func TestASessionThatIsLostUnnoticedSwallowsNothing(t *testing.T) {
	t.Parallel()
	s := startSite(t, downOnce)
	s.withholdAcks("down/a=tick", "down/a=tick")
	s.cutLink()
	s.cloud.Kill()
	s.cloud.Start()
	// This connection stands for one of the node's whose CONNACK never arrived.
	rig.Connect(t, s.cloud.Address, rig.ClientOptions{ID: "edge", Persistent: true}).Close()
	s.restoreLink()
	send(t, s.cloud.Address, 2, false, "down/a=tick", "down/a=tick")
	s.expectLetters(4)
	rig.Contains(t, s.MustRun("status"), "2 messages are in doubt")
}

func TestAfterARestoreOldPacketIDsSwallowNothing(t *testing.T) {
	t.Parallel()
	s := startSite(t, downOnce)
	s.withholdAcks("down/a=tick", "down/a=tick")
	backup := filepath.Join(t.TempDir(), "backup")
	s.MustRun("backup", backup)
	s.cutLink()
	s.Stop()
	// The upstream comes to use the same IDs for new messages, in a session that it reports as present.
	rig.Connect(t, s.cloud.Address, rig.ClientOptions{ID: "edge"}).Close()
	rig.Connect(t, s.cloud.Address, rig.ClientOptions{ID: "edge", Persistent: true}).Subscribe("down/#", 2).Close()
	send(t, s.cloud.Address, 2, false, "down/a=tick", "down/a=tick")
	if err := os.RemoveAll(s.Path("data")); err != nil {
		t.Fatal(err)
	}
	s.MustRun("restore", backup)
	s.link.Up()
	s.Start()
	s.expectLetters(4)
	s.expectAtLeastOnce("restored", 2)
}

func TestPacketIDsOutliveAFailoverButNotARecovery(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	cluster := rig.StartCluster(t, s.config(", mode: exclusive", downOnce))
	first := cluster.Leader()
	s.Node = first.Node
	s.WaitLevel(api.LevelFull)
	s.withholdAcks("down/a=tick", "down/a=tick")
	first.Kill()
	s.link.Mend()
	second := cluster.Leader(cluster.Others(first)...)
	s.Node = second.Node
	s.expectLetters(2)

	s.withholdAcks("down/a=tick")
	second.Kill()
	cluster.Others(first, second)[0].Kill()
	s.link.Mend()
	s.MustRun("cluster", "recover", "--yes")
	s.Launch()
	s.expectLetters(4)
	if session, route := s.Session("cloud"), s.Route("down"); session.Reason != "at_least_once" || route.InDoubt == 0 {
		t.Fatalf("%+v, %+v", session, route)
	}
}

func TestAnUpstreamWithoutQoS2MeansAtLeastOnce(t *testing.T) {
	t.Parallel()
	s := &site{t: t, cloud: testenv.StartMosquitto(t, "max_qos 1")}
	s.link = rig.StartProxy(t, s.cloud.Address)
	s.Node = rig.Start(t, s.config("", downOnce))
	s.WaitLevel(api.LevelFull)
	s.expectAtLeastOnce("QoS 2", 0)
	s.link.SilenceRequests()
	send(t, s.cloud.Address, 1, false, "down/a=1")
	s.WaitMetric(1, "holdfast_dead_letters")
	s.flap()
	s.WaitMetric(2, "holdfast_dead_letters")
	s.expectAtLeastOnce("QoS 2", 1)
}

func TestALocalSourceIsAcknowledgedOnlyAfterASync(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.link.Down()
	s.WriteConfig(s.config("", up+", exactly_once: true") + "durability: {fsync_interval_ms: 3600000}")
	s.Start()
	client := rig.Connect(t, s.Address, rig.ClientOptions{})
	for i := range 3 {
		before := s.Metric("holdfast_wal_fsyncs_total")
		client.Publish("up/a", fmt.Sprint(i))
		if s.Metric("holdfast_wal_fsyncs_total") == before {
			t.Fatal("a publish was acknowledged with no sync")
		}
	}
}
