package ledger

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"holdfast/router"
)

func routesFor(filters ...string) []router.Route {
	var routes []router.Route
	for _, filter := range filters {
		routes = append(routes, router.Route{Name: "route " + filter, From: "cloud", To: router.Local, Filter: filter, QoS: 1})
	}
	return routes
}

func wantFilters(t *testing.T, r Record, want ...string) {
	t.Helper()
	var got []string
	for _, f := range r.Filters {
		got = append(got, fmt.Sprintf("%s %s %d", f.Filter, f.State, f.SubscriptionID))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("filters %q, want %q", got, want)
	}
}

func TestLifeOfAFilter(t *testing.T) {
	var r Record
	must(t, r.Want(routesFor("$share/g/a")))
	wantFilters(t, r, "$share/g/a pending 1")
	r.MarkActive("$share/g/a")
	r.MarkRetired("$share/g/a") // not retiring, so passed over
	wantFilters(t, r, "$share/g/a active 1")

	if steps := r.plan(routesFor("a")); !reflect.DeepEqual(steps, plan{add: []string{"a"}, remove: []string{"$share/g/a"}}) {
		t.Fatalf("dropping the share prefix plans %+v", steps)
	}
	must(t, r.Want(routesFor("a")))
	wantFilters(t, r, "$share/g/a retiring 1", "a pending 2")
	r.MarkUnsubscribed("$share/g/a", 0)
	r.MarkRetired("$share/g/a")
	wantFilters(t, r, "$share/g/a retired 1", "a pending 2")
	if got := r.Find("$share/g/a").Routes; !slices.Equal(got, routesFor("$share/g/a")) {
		t.Fatalf("the tombstone has the routes %+v", got)
	}

	must(t, r.Want(routesFor("a", "$share/g/a")))
	wantFilters(t, r, "$share/g/a pending 1", "a pending 2")
	if r.Find("$share/g/a").Unsubscribed {
		t.Fatal("a revived filter kept its UNSUBACK")
	}
}

func TestOnlyAChangeOfQoSNeedsAnotherSubscribe(t *testing.T) {
	var r Record
	routes := routesFor("a")
	must(t, r.Want(routes))
	r.MarkActive("a")
	routes[0].AddPrefix = "plant/"
	must(t, r.Want(routes))
	wantFilters(t, r, "a active 1")
	must(t, r.Want(append(routes, router.Route{Name: "exact", Filter: "a", QoS: 2})))
	wantFilters(t, r, "a pending 1")
	if f := r.Find("a"); f.qos() != 2 || f.Routes[0].AddPrefix != "plant/" {
		t.Fatalf("filter %+v", f)
	}
}

func TestSeedingOnlyAdds(t *testing.T) {
	var r Record
	must(t, r.Want(routesFor("held")))
	if err := r.Seed("good", "bad/#/"); err == nil {
		t.Fatal("a bad filter was seeded")
	}
	must(t, r.Seed("held", "old", "old", "wanted"))
	wantFilters(t, r, "held pending 1", "old active 2", "wanted active 3")
	must(t, r.Want(routesFor("held", "wanted")))
	wantFilters(t, r, "held pending 1", "old retiring 2", "wanted pending 3")
	if r.Find("held").Seeded || r.Find("wanted").Seeded || !r.Find("old").Seeded {
		t.Fatalf("filters %+v", r.Filters)
	}
}

func TestForgetNeedsTheBrokersWord(t *testing.T) {
	var r Record
	must(t, r.Want(routesFor("ours")))
	must(t, r.Seed("had", "unasked", "wrong"))
	must(t, r.Want(nil))
	r.MarkUnsubscribed("ours", 0x11)
	r.MarkUnsubscribed("wrong", 0x11)
	r.MarkUnsubscribed("had", 0x00)
	r.MarkUnsubscribed("had", 0x11) // the repeat on the next connection

	for _, filter := range []string{"had", "unasked"} {
		if err := r.Forget(filter, false); !errors.Is(err, ErrNotDisproved) {
			t.Errorf("forgetting %s: %v", filter, err)
		}
	}
	if r.Forget("ours", true) == nil || r.Forget("absent", true) == nil {
		t.Error("forgot a filter that was not seeded")
	}
	must(t, r.Forget("wrong", false))
	must(t, r.Forget("had", true))
	must(t, r.Seed("wrong"))
	wantFilters(t, r, "ours retiring 1", "unasked retiring 3", "wrong active 5")
}

func TestSeededHistoryKeepsFiltersAndNeverReusesAnIdentifier(t *testing.T) {
	for seed := range uint64(50) {
		random, r := rand.New(rand.NewPCG(seed, 0)), Record{Identity: cloud}
		pick := func() string { return fmt.Sprint("f/", random.IntN(8)) }
		ownerOf, everWanted := map[uint32]string{}, map[string]bool{}
		for range 100 {
			switch filter := pick(); random.IntN(6) {
			case 0:
				routes := routesFor(filter, pick())
				must(t, r.Want(routes))
				everWanted[filter] = true
				if steps := r.plan(routes); !reflect.DeepEqual(steps, plan{}) {
					t.Fatalf("seed %d: Want left %+v", seed, steps)
				}
			case 1:
				must(t, r.Seed(filter))
			case 2:
				_ = r.Forget(filter, true)
			case 3:
				r.MarkActive(filter)
			case 4:
				r.MarkRetired(filter)
			case 5:
				must(t, r.AddBarrier(filter))
			}
			must(t, r.validate())
			for _, f := range r.Filters {
				if owner, used := ownerOf[f.SubscriptionID]; used && owner != f.Filter {
					t.Fatalf("seed %d: %s got the identifier of %s", seed, f.Filter, owner)
				}
				ownerOf[f.SubscriptionID] = f.Filter
			}
			for filter := range everWanted {
				if f := r.Find(filter); f == nil || len(f.Routes) == 0 {
					t.Fatalf("seed %d: %s lost its entry or its routes", seed, filter)
				}
			}
		}
	}
}
