package testenv

import (
	"testing"
	"time"
)

// Patience bounds every wait. It is long because only a failing test meets it.
const Patience = 60 * time.Second

// Eventually polls until the condition holds, and fails the test after Patience.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	eventuallyWithin(t, Patience, what, holds)
}

func eventuallyWithin(t testing.TB, patience time.Duration, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 25*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}
