package ledger

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"holdfast/router"
)

func golden(t testing.TB, name string) []byte {
	data, err := os.ReadFile("testdata/" + name)
	must(t, err)
	return bytes.TrimSpace(data)
}

func TestGoldenRecord(t *testing.T) {
	want := Record{
		Identity: cloud, Session: "cloud", Mode: "exclusive", Expiry: 168 * time.Hour, LastSubscriptionID: 5,
		Filters: []Filter{
			{Filter: "$share/edge/cmd/#", State: Retiring, SubscriptionID: 1, Unsubscribed: true, Routes: []router.Route{{
				Name: "commands", From: "cloud", To: "local", Filter: "$share/edge/cmd/#", QoS: 1, StripPrefix: "cmd/", AddPrefix: "plant/", ParkUnheard: true,
			}}},
			{Filter: "barrier", State: Retired, SubscriptionID: 2, Barrier: true},
			{Filter: "guess/#", State: Active, SubscriptionID: 4, Seeded: true},
			{Filter: "new/+", State: Pending, SubscriptionID: 5, Routes: []router.Route{{Name: "new", From: "cloud", To: "other", Filter: "new/+", QoS: 2}}},
		},
	}
	data := golden(t, "record-v1.json")
	if got, err := decode(data); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v", got, err)
	}
	if got, err := encode(want); err != nil || !bytes.Equal(got, data) {
		t.Errorf("encoded %s, %v", got, err)
	}
}

func TestGoldenRecordOfVersion2(t *testing.T) {
	want := Record{Identity: cloud, LastSubscriptionID: 1, Filters: []Filter{{Filter: "cmd/+/#", State: Active, SubscriptionID: 1, Routes: []router.Route{{
		Name: "commands", From: "cloud", To: "local", Filter: "cmd/+/#", QoS: 2,
		MinQoS: 1, Topic: "plant/{1}/{#}", Exclude: router.NewFilterList("cmd/+/debug"), ExactlyOnce: true,
	}}}}}
	data := golden(t, "record-v2.json")
	if got, err := decode(data); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v", got, err)
	}
	if got, err := encode(want); err != nil || !bytes.Equal(got, data) {
		t.Errorf("encoded %s, %v", got, err)
	}
}

func TestGoldenForwardingNote(t *testing.T) {
	data := golden(t, "moved-v1.json")
	if _, err := decode(data); asMoved(err) == nil || *asMoved(err) != (MovedError{oldCloud, cloud}) {
		t.Errorf("decoded as %v", err)
	}
	if got, err := encodeMoved(oldCloud, cloud); err != nil || !bytes.Equal(got, data) {
		t.Errorf("encoded %s, %v", got, err)
	}
}

func TestEveryFieldOfARouteIsStored(t *testing.T) {
	const filterField = 1 // stored once, with the filter
	if have, stored := reflect.TypeFor[router.Route]().NumField(), reflect.TypeFor[storedRoute]().NumField(); have != stored+filterField {
		t.Fatalf("router.Route has %d fields and storedRoute %d: a replay would be drained through a different route", have, stored)
	}
}

func TestUnsoundRecordsAreRefused(t *testing.T) {
	for _, c := range []struct{ old, altered, want string }{
		{`"version":1`, `"version":3,"session":[]`, "newer Holdfast"},
		{`"version":1,`, ``, "no format version"},
		{`}]}]}`, ``, "damaged"},
		{`"pending"`, `"pondering"`, "unknown state"},
		{`"subscription_id":4`, `"subscription_id":1`, "Subscription Identifier 1"},
		{`"subscription_id":4`, `"subscription_id":6`, "Subscription Identifier 6"},
		{`"guess/#"`, `"barrier"`, "repeated"},
		{`"guess/#"`, `"guess/#/more"`, "guess/#/more"},
		{`"qos":2`, `"qos":3`, "QoS 3"},
	} {
		_, err := decode(bytes.Replace(golden(t, "record-v1.json"), []byte(c.old), []byte(c.altered), 1))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s for %s: %v", c.altered, c.old, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(golden(f, "record-v1.json"))
	f.Add(golden(f, "record-v2.json"))
	f.Add(golden(f, "moved-v1.json"))
	f.Fuzz(func(t *testing.T, data []byte) {
		record, err := decode(data)
		if err != nil {
			return
		}
		data, err = encode(record)
		must(t, err)
		if again, err := decode(data); err != nil || !reflect.DeepEqual(again, record) {
			t.Fatalf("%+v came back as %+v, %v", record, again, err)
		}
	})
}
