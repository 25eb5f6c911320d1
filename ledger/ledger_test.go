package ledger

import (
	"context"
	"errors"
	"testing"

	"go.uber.org/goleak"

	"holdfast/internal/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	cloud    = Identity{"mqtts://broker.example:8883", "edge-1"}
	oldCloud = Identity{"mqtt://old.example:1883", "edge-1"}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func seeding(filters ...string) func(*Record) error {
	return func(r *Record) error { return r.Seed(filters...) }
}

func baseline(t *testing.T, l *Ledger, id Identity, filters ...string) Record {
	t.Helper()
	record, err := l.Baseline(t.Context(), id, seeding(filters...))
	must(t, err)
	return record
}

func load(t *testing.T, l *Ledger, id Identity) Record {
	t.Helper()
	record, err := l.Load(t.Context(), id)
	must(t, err)
	return record
}

func TestOnlyBaselineCreatesARecord(t *testing.T) {
	l := New(&store.Memory{})
	if _, err := l.Update(t.Context(), cloud, seeding("a")); !errors.Is(err, ErrNoRecord) {
		t.Fatalf("Update gave %v", err)
	}
	created := baseline(t, l, cloud)
	if again := baseline(t, l, cloud); again.Revision != created.Revision || created.Revision == 0 {
		t.Fatalf("a change of nothing went from revision %d to %d", created.Revision, again.Revision)
	}
}

func TestTroubleIsNeverAnAbsentRecord(t *testing.T) {
	for name, trouble := range map[string]func(*store.Memory){
		"outage": func(s *store.Memory) { s.Fail(errors.New("down")) },
		"empty":  func(s *store.Memory) { _, _ = s.Swap(t.Context(), nil, map[string][]byte{keyOf(cloud): {}}) },
		"misfiled": func(s *store.Memory) {
			data, _ := encode(Record{Identity: oldCloud})
			_, _ = s.Swap(t.Context(), nil, map[string][]byte{keyOf(cloud): data})
		},
	} {
		s := &store.Memory{}
		trouble(s)
		_, loadErr := New(s).Load(t.Context(), cloud)
		_, listErr := New(s).List(t.Context())
		_, baselineErr := New(s).Baseline(t.Context(), cloud, seeding())
		for _, err := range []error{loadErr, listErr, baselineErr, New(s).Remove(t.Context(), cloud)} {
			if err == nil || errors.Is(err, ErrNoRecord) {
				t.Errorf("%s gave %v", name, err)
			}
		}
	}
}

func TestUpdateKeepsASeedThatGotInBetween(t *testing.T) {
	l := New(&store.Memory{})
	baseline(t, l, cloud)
	_, err := l.Update(t.Context(), cloud, func(r *Record) error {
		baseline(t, l, cloud, "seeded")
		return r.Want(routesFor("wanted"))
	})
	must(t, err)
	wantFilters(t, load(t, l, cloud), "seeded retiring 1", "wanted pending 2")
}

// overtaken is a fence whose lease is taken just after the first check passes.
type overtaken struct {
	store *store.Memory
	taken bool
}

var errFenced = errors.New("fenced")

func (f *overtaken) Check(ctx context.Context) (string, int64, error) {
	if f.taken {
		return "", 0, errFenced
	}
	f.taken = true
	_, revision, _ := f.store.Get(ctx, "lease")
	_, err := f.store.Swap(ctx, nil, map[string][]byte{"lease": []byte("the next owner")})
	return "lease", revision, err
}

func TestFenceIsCheckedInTheTransactionOfEveryWrite(t *testing.T) {
	s := &store.Memory{}
	l := New(s)
	before := baseline(t, l, cloud, "a")
	fenced := func() *Ledger { return l.Fenced(&overtaken{store: s}) }
	_, updateErr := fenced().Update(t.Context(), cloud, seeding("b"))
	_, baselineErr := fenced().Baseline(t.Context(), oldCloud, seeding())
	_, moveErr := fenced().Move(t.Context(), cloud, oldCloud, nil)
	for i, err := range []error{updateErr, baselineErr, moveErr, fenced().Remove(t.Context(), cloud)} {
		if !errors.Is(err, errFenced) {
			t.Errorf("write %d gave %v", i, err)
		}
	}
	if records, err := l.List(t.Context()); err != nil || len(records) != 1 || records[0].Revision != before.Revision {
		t.Fatalf("the ledger holds %+v, %v", records, err)
	}
}

func TestMoveLeavesANoteAndCanBeRepeatedOrReversed(t *testing.T) {
	s := &store.Memory{}
	l := New(s)
	baseline(t, l, oldCloud, "a")
	calls := 0
	lease := func(context.Context) (map[string]int64, map[string][]byte, error) {
		calls++
		return map[string]int64{"lease": int64(2 - calls)}, map[string][]byte{"lease": {1}}, nil // stale the first time
	}
	for range 2 {
		_, err := l.Move(t.Context(), oldCloud, cloud, lease)
		must(t, err)
	}
	moved := load(t, l, cloud)
	wantFilters(t, moved, "a active 1")
	if _, revision, _ := s.Get(t.Context(), "lease"); revision != moved.Revision || calls != 2 {
		t.Fatalf("after %d calls the lease has revision %d and the record %d", calls, revision, moved.Revision)
	}
	if _, err := l.Baseline(t.Context(), oldCloud, seeding()); asMoved(err) == nil {
		t.Fatalf("a baseline at the old address gave %v", err)
	}
	_, err := l.Move(t.Context(), cloud, oldCloud, nil)
	must(t, err)
	wantFilters(t, load(t, l, oldCloud), "a active 1")
}

func TestMoveOntoARecordLosesNoFilterOrRoute(t *testing.T) {
	for name, c := range map[string]struct {
		subscribed []string
		want       []string
	}{
		"that was only seeded": {nil, []string{"guess active 3", "kept pending 1", "old pending 2"}},
		"that has been in use": {[]string{"new"}, []string{"guess retiring 1", "kept pending 4", "new pending 3", "old pending 2"}},
	} {
		t.Run(name, func(t *testing.T) {
			l := New(&store.Memory{})
			_, err := l.Baseline(t.Context(), oldCloud, func(r *Record) error { return r.Want(routesFor("kept", "old")) })
			must(t, err)
			baseline(t, l, cloud, "guess", "old")
			if c.subscribed != nil {
				_, err = l.Update(t.Context(), cloud, func(r *Record) error { return r.Want(routesFor(c.subscribed...)) })
				must(t, err)
			}
			moved, err := l.Move(t.Context(), oldCloud, cloud, nil)
			must(t, err)
			wantFilters(t, moved, c.want...)
			if old := moved.Find("old"); old.Seeded || len(old.Routes) != 1 {
				t.Fatalf("the recorded route gave way to the seed: %+v", old)
			}
		})
	}
}

func TestRemoveTakesTheTrailOfNotesAndNothingElse(t *testing.T) {
	s := &store.Memory{}
	l, first, other := New(s), Identity{"mqtt://first.example:1883", "edge-1"}, Identity{cloud.Broker, "edge-2"}
	baseline(t, l, first, "a")
	baseline(t, l, other, "a")
	for _, step := range [][2]Identity{{first, oldCloud}, {oldCloud, cloud}} {
		_, err := l.Move(t.Context(), step[0], step[1], nil)
		must(t, err)
	}
	must(t, l.Remove(t.Context(), cloud))
	must(t, l.Remove(t.Context(), cloud))
	if keys, _ := s.Keys(t.Context(), ""); len(keys) != 1 || keys[0] != keyOf(other) {
		t.Fatalf("left %q", keys)
	}
}
