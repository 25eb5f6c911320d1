package routes_test

import (
	"slices"
	"testing"
)

func TestBothSidesEndWithTheValuesPublishedInAnOutage(t *testing.T) {
	t.Parallel()
	for _, keys := range []string{`protocol: "5"`, `protocol: "3.1.1", try_private: true`} {
		t.Run(keys, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.WriteConfig(s.config(", "+keys, `name: out, from: local, filter: "both/#", to: cloud`, `name: in, from: cloud, filter: "both/#", to: local`))
			s.startFull()
			retain(t, s.Address, 1, "both/door=CLOSED", "both/gone=here")
			s.waitConfirmed("out")

			s.cutLink()
			retain(t, s.cloud.Address, 1, "both/contested=theirs", "both/theirs=new")
			retain(t, s.Address, 1, "both/door=OPEN", "both/gone=", "both/contested=ours")
			s.Kill()
			s.Start()
			s.restoreLink()
			s.waitConfirmed("out")
			retain(t, s.cloud.Address, 1, "both/zlast=1")
			s.Await("the last value", func() bool { return slices.Contains(retainedOn(t, s.Address, "both"), "both/zlast=1") })
			want := []string{"both/contested=ours", "both/door=OPEN", "both/theirs=new", "both/zlast=1"}
			for side, address := range map[string]string{"here": s.Address, "upstream": s.cloud.Address} {
				if got := retainedOn(t, address, "both"); !slices.Equal(got, want) {
					t.Errorf("%s: got %q, want %q", side, got, want)
				}
			}
		})
	}
}
