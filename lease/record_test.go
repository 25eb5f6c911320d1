package lease

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"holdfast/internal/store"
)

func golden(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/lease-v1.json")
	must(t, err)
	return bytes.TrimSpace(data)
}

func TestGoldenLease(t *testing.T) {
	want := record{Token: 4, Owner: "edge-1", Instance: "GOLDEN", TTLMs: 15000, Renewals: 7, Released: true}.stamped(time.Unix(1_700_000_000, 0))
	if got, err := decode(golden(t)); err != nil || got != want {
		t.Errorf("decoded %+v, %v", got, err)
	}
	if got, err := json.Marshal(want); err != nil || !bytes.Equal(got, golden(t)) {
		t.Errorf("encoded %s, %v", got, err)
	}
}

func TestUnreadableLeaseIsNotFree(t *testing.T) {
	for stored, want := range map[string]string{
		``: "damaged", `{}`: "damaged", `{"version":1,"token":4}`: "damaged", `{"version":2,"token":"x"}`: "newer Holdfast",
	} {
		s := &store.Memory{}
		_, err := s.Swap(t.Context(), nil, map[string][]byte{keyPrefix + "session": []byte(stored)})
		must(t, err)
		k, err := NewKeeper(Options{Store: s, Name: "session", Owner: "a", TTL: MinTTL})
		must(t, err)
		if _, err := k.TryAcquire(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", stored, err)
		}
		k.Close()
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(golden(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := decode(data)
		if err != nil {
			return
		}
		m := machine{instance: r.Instance + "other", ttl: MinTTL}
		m.observe(r, 1, time.Hour)
		if next, ok := m.acquire(time.Hour); ok != r.Released || ok && next.record.Token <= r.Token {
			t.Fatalf("%+v gave %+v, %t", r, next, ok)
		}
	})
}
