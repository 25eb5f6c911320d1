package lease

import (
	"testing"
	"time"
)

// holder has sent its first write at 0 s, and heard of it at confirmedAt.
func holder(t *testing.T, confirmedAt instant) *machine {
	m := &machine{owner: "a", instance: "a", ttl: 10 * time.Second}
	m.observe(record{}, 0, 0)
	w, ok := m.acquire(0)
	if !ok {
		t.Fatal("a free lease was not taken")
	}
	m.confirm(w, 1, confirmedAt)
	return m
}

func wantTermToEndAt(t *testing.T, m *machine, end instant) {
	t.Helper()
	if !m.holds(end-1) || m.holds(end) {
		t.Fatalf("the term ends at %s, want %s", m.deadline, end)
	}
}

func TestTermCountsFromTheSendingAndEndsAFifthEarly(t *testing.T) {
	wantTermToEndAt(t, holder(t, 7*time.Second), 8*time.Second)
}

func TestShorterTTLBindsEvenIfItsWriteIsNeverConfirmed(t *testing.T) {
	m := holder(t, 0)
	m.ttl = 5 * time.Second
	m.renew(3 * time.Second)
	wantTermToEndAt(t, m, 7*time.Second)
}

func TestRenewalConfirmedAfterTheDeadlineRevivesNothing(t *testing.T) {
	m := holder(t, 0)
	w, _ := m.renew(7 * time.Second)
	m.confirm(w, 2, 9*time.Second)
	if m.holds(9 * time.Second) {
		t.Fatal("the term resumed")
	}
	if next, ok := m.acquire(9 * time.Second); !ok || next.record.Token != 2 {
		t.Fatalf("its own lapsed lease gave %+v, %t", next, ok)
	}
}

func TestOwnerInANewStoreIsRespectedThoughItsTokenIsLower(t *testing.T) {
	m := &machine{owner: "a", instance: "a", ttl: MinTTL}
	m.observe(record{Token: 5, Instance: "old", TTLMs: 2000, Released: true}, 50, 0)
	m.observe(record{Token: 1, Instance: "new", TTLMs: 10_000}, 1, 0)
	if _, ok := m.acquire(9 * time.Second); ok {
		t.Fatal("taken within the new owner's TTL")
	}
	if next, ok := m.acquire(10 * time.Second); !ok || next.record.Token != 6 {
		t.Fatalf("after it: %+v, %t", next, ok)
	}
}
