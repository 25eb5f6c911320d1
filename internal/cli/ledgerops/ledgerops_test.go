package ledgerops

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"holdfast/internal/cli"
	"holdfast/internal/config"
	"holdfast/internal/store"
	"holdfast/internal/upstream"
	"holdfast/lease"
	"holdfast/ledger"
	"holdfast/router"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const sessions = `
sessions:
  - {name: cloud, url: "mqtt://broker.example", client_id: edge-1}
  - {name: passing, url: "mqtt://broker.example", client_id: edge-2, mode: ephemeral}
`

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, code int, part string) {
	t.Helper()
	if cli.ExitCode(err) != code || !strings.Contains(err.Error(), part) {
		t.Fatalf("got exit %d, %v; want exit %d and %q", cli.ExitCode(err), err, code, part)
	}
}

func operator(t *testing.T, s ledger.Store, text string) *Operator {
	t.Helper()
	path := filepath.Join(t.TempDir(), "holdfast.yaml")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	cfg, err := config.Load(path)
	must(t, err)
	return New(cfg, s)
}

func (o *Operator) want(t *testing.T, routes ...router.Route) {
	t.Helper()
	id, err := o.Identity("cloud")
	must(t, err)
	_, err = o.ledger.Baseline(t.Context(), id, func(r *ledger.Record) error {
		r.Session = "cloud"
		return r.Want(routes)
	})
	must(t, err)
}

func yes(string) error { return nil }

func TestMistakesAreUsageErrorsThatChangeNothing(t *testing.T) {
	s := &store.Memory{}
	o := operator(t, s, sessions)
	_, err := o.Seed(t.Context(), "clod", nil)
	wantError(t, err, 2, "the config has cloud, passing")
	_, err = o.Seed(t.Context(), "passing", nil)
	wantError(t, err, 2, "no ledger record")
	_, err = o.Seed(t.Context(), "cloud", []string{"good", "$share/cmd"})
	wantError(t, err, 2, "$share/group/filter")
	_, err = o.Move(t.Context(), "cloud", "mqtt://BROKER.example:1883", yes)
	wantError(t, err, 2, "put the new one in the config first")
	_, err = o.Move(t.Context(), "cloud", "mqtt://never.example", yes)
	wantError(t, err, 1, "ledger show")
	if keys, _ := s.Keys(t.Context(), ""); len(keys) != 0 {
		t.Fatalf("wrote %q", keys)
	}
}

func TestPrintedRoutesLoadAsTheSameRoutes(t *testing.T) {
	o := operator(t, &store.Memory{}, sessions)
	old := router.Route{Name: "commands", From: "cloud", To: "local", Filter: "#", AddPrefix: "${HOME}: yes/", ParkUnheard: true}
	edited := router.Route{Name: "commands", From: "cloud", To: "passing", Filter: "$share/g/0123/+", QoS: 1, StripPrefix: "0123/"}
	o.want(t, old)
	o.want(t, edited)
	_, err := o.Seed(t.Context(), "cloud", []string{"seeded"})
	must(t, err)

	routes, err := o.Routes(t.Context(), "cloud", false)
	must(t, err)
	var text strings.Builder
	must(t, routes.Print(&text))
	old.Name = "commands-2"
	if got := operator(t, nil, sessions+text.String()).config.RoutesFrom("cloud"); !slices.Equal(got, []router.Route{edited, old}) {
		t.Fatalf("%s\nloads as %+v", text.String(), got)
	}
}

func TestRecordThatTheConfigLeftBehindIsAStrayAndStillReadable(t *testing.T) {
	s := &store.Memory{}
	before, after := operator(t, s, sessions), operator(t, s, strings.Replace(sessions, "edge-1", "edge-9", 1))
	before.want(t, router.Route{Name: "a", Filter: "a\u202e", To: "local"})
	if strays, err := upstream.StrayWarnings(t.Context(), before.config, s); err != nil || len(strays) != 0 {
		t.Fatalf("strays %+v, %v", strays, err)
	}
	if strays, err := upstream.StrayWarnings(t.Context(), after.config, s); err != nil || len(strays) != 1 {
		t.Fatalf("strays %+v, %v", strays, err)
	}
	listing, err := after.Show(t.Context(), "cloud")
	must(t, err)
	var text strings.Builder
	must(t, listing.Print(&text))
	if !strings.Contains(text.String(), "cloud (not in this config)") || !strings.Contains(text.String(), `a\u202e`) {
		t.Fatal(text.String())
	}
}

func TestUnconfirmedChangesAreNotMade(t *testing.T) {
	s, declined := &store.Memory{}, errors.New("declined")
	no := func(string) error { return declined }
	before, after := operator(t, s, sessions), operator(t, s, strings.Replace(sessions, "mqtt:", "mqtts:", 1))
	_, err := before.Seed(t.Context(), "cloud", []string{"guess"})
	must(t, err)
	wantError(t, before.Forget(t.Context(), "cloud", "guess", true, no), 1, "declined")
	_, err = after.Move(t.Context(), "cloud", "mqtt://broker.example", no)
	wantError(t, err, 1, "declined")
	if listing, err := before.Show(t.Context(), "cloud"); err != nil || len(listing.Records[0].Filters) != 1 {
		t.Fatalf("%+v, %v", listing, err)
	}
}

func TestCopyReplacesNothingAndWaitsForOwners(t *testing.T) {
	newStore := func() *store.Store {
		s := store.Open(store.File(filepath.Join(t.TempDir(), "ledger.db")))
		t.Cleanup(s.Close)
		return s
	}
	from, to := newStore(), newStore()
	run := func() (Copied, error) { return Copy(t.Context(), from, to, func(string) {}) }
	_, err := run()
	wantError(t, err, 1, "there is no ledger store")

	operator(t, from, sessions).want(t, router.Route{Name: "a", Filter: "a"})
	keeper, err := lease.NewKeeper(lease.Options{Store: from, Name: "session", Owner: "edge-a", TTL: 2 * lease.MinTTL})
	must(t, err)
	defer keeper.Close()
	grant, err := keeper.Acquire(t.Context())
	must(t, err)
	_, err = run()
	wantError(t, err, 1, `"edge-a" holds the lease`)

	must(t, grant.Release(t.Context()))
	for _, written := range []int{2, 0} {
		if copied, err := run(); err != nil || copied.Records != 1 || copied.Written != written {
			t.Fatalf("%+v, %v; want %d written", copied, err, written)
		}
	}
	if info, err := lease.Inspect(t.Context(), to, "session"); err != nil || info.Token != grant.Token() {
		t.Fatalf("the copied lease is %+v, %v", info, err)
	}
	operator(t, to, sessions).want(t)
	_, err = run()
	wantError(t, err, 1, "already has a different record")
}
