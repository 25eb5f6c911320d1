package dispatch

import (
	"strings"
	"testing"

	"holdfast/internal/api"
)

func ids(ids ...string) api.LetterSelection { return api.LetterSelection{IDs: ids} }

func (f *fixture) redriveExpecting(request api.RedriveRequest, done int, failure string) {
	f.t.Helper()
	result, err := f.Letters().RedriveLetters(f.t.Context(), request)
	if err != nil || result.Done != done || (failure == "") != (result.Failed == 0) ||
		failure != "" && !strings.Contains(result.Failures[0].Error, failure) {
		f.t.Fatalf("got %+v (%v), want %d done and the failure %q", result, err, done, failure)
	}
}

func TestRedriveThroughOwnCurrentOrNamedRoute(t *testing.T) {
	f := start(t, `routes: [{name: old, from: local, filter: "t/#", to: a}]`)
	for _, payload := range []string{"1", "2", "3"} {
		_ = f.publish(message("t/"+payload, payload))
	}
	_, _ = f.Outbox("a").Abandon(t.Context())
	f.reload(sessions + `
routes:
  - {name: current, from: local, filter: "t/#", to: b}
  - {name: named, from: local, filter: "unrelated", to: b, qos: 0}`)
	f.redriveExpecting(api.RedriveRequest{LetterSelection: ids("1", "1")}, 1, "")
	f.redriveExpecting(api.RedriveRequest{LetterSelection: ids("2"), CurrentRoutes: true}, 1, "")
	f.redriveExpecting(api.RedriveRequest{LetterSelection: api.LetterSelection{Route: "old", Reason: "abandoned"}, Via: "named"}, 1, "")
	f.expectRoutes("current 1/0/1", "named 1/0/1", "old 0/0/1")
	f.expectLetters()
}

func TestControlCharactersReachLocalSubscribersOnlyWithoutValidation(t *testing.T) {
	const routes = `
routes:
  - {name: in, from: a, filter: "#", to: local}
  - {name: across, from: a, filter: "#", to: b}`
	f := start(t, routes)
	f.deliver("a", message("x\n", "1"), message("y", "2"))
	f.redriveExpecting(api.RedriveRequest{LetterSelection: ids("1")}, 0, "utf8_validation")
	f.expectLetters("in invalid_topic 1")
	f.expectRetained("y=2")
	f.expectRoutes("in 2/0/0", "across 2/0/2")

	f.reload(sessions + "\nbroker: {utf8_validation: false}" + routes)
	f.redriveExpecting(api.RedriveRequest{LetterSelection: ids("1")}, 1, "")
	f.deliver("a", message("z\n", "3"))
	f.expectRetained("x\n=1", "y=2", "z\n=3")
}

func TestLetterStaysUnlessItIsQueued(t *testing.T) {
	f := start(t, `
routes:
  - {name: in, from: a, filter: "in/#", to: local, on_no_subscriber: dead_letter}
  - {name: tight, from: local, filter: "never", to: b, max_queued_bytes: 2, overflow: drop_newest}`)
	expired := message("in/2", "late")
	expired.ExpiresUnixMs = 2
	f.deliver("a", message("in/1", "unheard"), expired, message("stray", "lost"))
	f.redriveExpecting(api.RedriveRequest{LetterSelection: ids("1")}, 0, "no local client subscribes")
	f.redriveExpecting(api.RedriveRequest{LetterSelection: ids("1"), Via: "tight"}, 0, "max_queued_bytes")
	f.redriveExpecting(api.RedriveRequest{LetterSelection: ids("2")}, 0, "expiry has passed")
	f.redriveExpecting(api.RedriveRequest{LetterSelection: ids("u1")}, 0, "no route from a matches")
	f.expectLetters("in no_subscriber unheard", "in no_subscriber late", " unmatched lost")

	f.reload(sessions + `routes: [{name: found, from: a, filter: "stray", to: b}]`)
	f.redriveExpecting(api.RedriveRequest{LetterSelection: api.LetterSelection{Reason: "unmatched"}}, 1, "")
	f.expectRoutes("found 1/0/1")
}

func TestBadRequestChangesNothing(t *testing.T) {
	f := start(t, "")
	f.deliver("a", message("stray", "x"))
	for want, selection := range map[string]api.LetterSelection{
		"select dead letters": {}, "no such dead letter": ids("u1", "9"), "unknown reason": {Reason: "unmatchd"},
	} {
		if _, err := f.Letters().DeleteLetters(t.Context(), selection); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := f.Letters().RedriveLetters(t.Context(), api.RedriveRequest{LetterSelection: ids("u1"), Via: "typo"}); err == nil {
		t.Error("redrove through a route that does not exist")
	}
	f.expectLetters(" unmatched x")
}

func TestListIsPaged(t *testing.T) {
	f := start(t, "")
	f.deliver("a", message("s", "1"), message("s", strings.Repeat("é", 200)), message("s", "\xff"))
	first, _ := f.Letters().ListLetters(t.Context(), api.LetterQuery{Limit: 2})
	last, _ := f.Letters().ListLetters(t.Context(), api.LetterQuery{Limit: 2, After: first.Next})
	if len(first.Letters) != 2 || !first.Letters[1].PayloadTruncated || first.Total != 3 ||
		len(last.Letters) != 1 || string(last.Letters[0].PayloadBase64) != "\xff" || last.Next != "" {
		t.Fatalf("got %+v, then %+v", first, last)
	}
}
