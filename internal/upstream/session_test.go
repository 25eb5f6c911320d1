package upstream

import (
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"holdfast/durability"
	"holdfast/internal/api"
	"holdfast/internal/config"
	"holdfast/internal/dispatch"
	"holdfast/internal/store"
	"holdfast/internal/testenv"
	"holdfast/lease"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOnlyConnectionSettingsReconnect(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*config.Session)
		want   bool
	}{
		"password":  {func(s *config.Session) { s.Password = config.NewSecret("new") }, true},
		"expiry":    {func(s *config.Session) { s.SessionExpiry = time.Hour }, true},
		"policy":    {func(s *config.Session) { s.OnPinnedReplay = config.ReplayDrain }, false},
		"ack_after": {func(s *config.Session) { s.AckAfter = config.AckAfterWrite }, false},
		"rate":      {func(s *config.Session) { s.MaxPublishRate = 5 }, false},
	} {
		after := config.DefaultSession()
		if c.change(&after); needsReconnect(config.DefaultSession(), after) != c.want {
			t.Errorf("%s: want reconnect %v", name, c.want)
		}
	}
}

func TestStopReleasesTheLeaseAndLeavesNoGoroutine(t *testing.T) {
	cfg, session := config.DefaultIn(t.TempDir()), config.DefaultSession()
	session.Name, session.URL, session.ClientID, session.Mode = "cloud", testenv.StartMosquitto(t).URL(), "edge-1", config.Exclusive
	cfg.Sessions = []config.Session{session}
	log, err := durability.Open(durability.Options{Disabled: true})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	logger, ledgerStore := hclog.NewNullLogger(), store.Open(store.OptionsFrom(cfg))
	defer ledgerStore.Close()
	sessions, err := Start(Options{
		NodeID: "node", Store: ledgerStore, Log: log, Logger: logger, PublishSystem: func(string, []byte) {},
		Sink: dispatch.New(dispatch.Options{Log: log, NodeID: "node", Config: cfg, Logger: logger}),
	}, cfg)
	if err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "level full", func() bool { return sessions.Level() == api.LevelFull })
	sessions.Stop()
	if info, err := lease.Inspect(t.Context(), ledgerStore, identityOf(session).Key()); err != nil || !info.Released {
		t.Fatalf("lease %+v, error %v", info, err)
	}
}

func TestJitterSpreadsADelayOverItsUpperHalf(t *testing.T) {
	shortest, longest := time.Hour, time.Duration(0)
	for range 1000 {
		delay := jitter(time.Second)
		shortest, longest = min(shortest, delay), max(longest, delay)
	}
	if shortest < time.Second/2 || longest > time.Second || longest-shortest < time.Second/4 {
		t.Fatalf("delays from %s to %s", shortest, longest)
	}
}
