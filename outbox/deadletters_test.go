package outbox

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"holdfast/durability"
	"holdfast/router"
)

func (f *fixture) park(reason, payload string) error {
	tx := f.log.Begin()
	defer tx.Commit()
	return f.letters.Park(tx, &Letter{Reason: reason, Message: router.Message{Topic: "t", Payload: []byte(payload)}})
}

func TestOnlyUnmatchedLettersGiveWay(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		_, _ = f.park(ReasonRefused, "0"), f.park(ReasonUnmatched, "0")
		stats := f.letters.Stats()
		f.letters.SetBudgets(Budgets{MaxBytes: 2 * stats.Bytes, MaxUnmatchedBytes: 2 * stats.UnmatchedBytes})
		for _, payload := range []string{"1", "2", strings.Repeat("x", 1000)} {
			if err := f.park(ReasonUnmatched, payload); err != nil {
				t.Fatal(err)
			}
		}
		if first, second := f.park(ReasonRefused, "1"), f.park(ReasonRefused, "2"); first != nil || !errors.Is(second, ErrDeadLettersFull) {
			t.Fatalf("parking gave %v, then %v", first, second)
		}
		f.expectLetters("refused:0", "refused:1", "unmatched:1", "unmatched:2")
		if evicted := f.letters.Stats().Evicted; evicted != 2 {
			t.Fatalf("%d evicted", evicted)
		}
	})
}

func TestLettersAreFoundByID(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		_, _, _ = f.park(ReasonRefused, "a"), f.park(ReasonUnmatched, "b"), f.park(ReasonRefused, "c")
		for after, want := range map[string][]string{"": {"1", "2", "u1"}, "1": {"2", "u1"}, "2": {"u1"}, "u1": nil} {
			var ids []string
			for letter, err := range f.letters.After(after) {
				if err != nil {
					t.Fatal(err)
				}
				ids = append(ids, letter.ID)
			}
			expect(t, "after "+after, ids, want)
		}
		for _, id := range []string{"", "0", "3", "u", "u2", "-1", "x", "18446744073709551615"} {
			if _, err := f.letters.Get(id); !errors.Is(err, ErrNoSuchLetter) {
				t.Errorf("Get(%q) gave %v", id, err)
			}
		}
	})
}

func TestQueuesAndLettersSurviveReopening(t *testing.T) {
	options := durability.Options{Dir: t.TempDir()}
	before := openFixture(t, options)
	before.queue("a/b", "1", "2")
	if err := errors.Join(before.park(ReasonRefused, "x"), before.log.Close()); err != nil {
		t.Fatal(err)
	}
	after := openFixture(t, options)
	expect(t, "sessions", Sessions(after.log), []string{"cloud"})
	if lanes := after.Lanes(); len(lanes) != 1 || lanes[0].Route() != "a/b" || lanes[0].Len() != 2 || lanes[0].Oldest().IsZero() {
		t.Fatalf("recovered %d lanes with %d messages", len(lanes), after.Len())
	}
	after.expectLetters("refused:x")
}

var goldenLetter = Letter{
	ID: "7", Reason: ReasonRefused, Detail: "0x87 not authorized", ParkedAt: time.UnixMilli(1700000000000),
	Route: router.Route{Name: "up", From: router.Local, To: "cloud", QoS: 1, StripPrefix: "plant/", AddPrefix: "site/"},
	Message: router.Message{
		Topic: "plant/a", Payload: []byte("21.5"), QoS: 1, Retain: true,
		Properties: router.Properties(nil).WithUser(letterHeaderKey, "the publisher's own"),
	},
}

func expectGolden(t *testing.T, name, got string) {
	t.Helper()
	if want, err := os.ReadFile("testdata/" + name); err != nil || got != string(want) {
		t.Fatalf("testdata/%s differs (%v). A stored format needs a new version to change. Got:\n%s", name, err, got)
	}
}

func TestTagFormat(t *testing.T) {
	tag := encodeTag(goldenLetter.Route)
	expectGolden(t, "tag-v1.txt", fmt.Sprintf("%q\n", tag))
	if route, err := decodeTag(tag); err != nil || route != (router.Route{From: router.Local, StripPrefix: "plant/", AddPrefix: "site/"}) {
		t.Fatalf("decoded %+v: %v", route, err)
	}
}

func TestFormatsOfVersion2(t *testing.T) {
	route := router.Route{From: router.Local, Filter: "plant/+", Topic: "site/{1}", ExactlyOnce: true}
	tag := encodeTag(route)
	expectGolden(t, "tag-v2.txt", fmt.Sprintf("%q\n", tag))
	if got, err := decodeTag(tag); err != nil || got != route {
		t.Fatalf("decoded %+v: %v", got, err)
	}
	want := goldenLetter
	want.Route = route
	entry := durability.Entry{Index: 7, Tag: want.version(), Message: encodeLetter(&want)}
	expectGolden(t, "letter-v2.txt", fmt.Sprintf("tag %q\nproperties %q\n", entry.Tag, entry.Message.Properties))
	if letter, err := decodeLetter("", &entry); err != nil || !reflect.DeepEqual(letter, want) {
		t.Fatalf("decoded %+v: %v", letter, err)
	}
}

func TestLetterFormat(t *testing.T) {
	entry := durability.Entry{Index: 7, Tag: letterVersion, Message: encodeLetter(&goldenLetter)}
	expectGolden(t, "letter-v1.txt", fmt.Sprintf("tag %q\nproperties %q\n", entry.Tag, entry.Message.Properties))
	if letter, err := decodeLetter("", &entry); err != nil || !reflect.DeepEqual(letter, goldenLetter) {
		t.Fatalf("decoded %+v: %v", letter, err)
	}
	entry.Tag = "3"
	if _, err := decodeLetter("", &entry); !errors.Is(err, errUnknownFormat) {
		t.Fatalf("a newer letter gave %v", err)
	}
}

func TestEntryOfANewerVersionIsLeftQueued(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		lane := f.lane("r")
		tx := f.log.Begin()
		err := tx.Append(&router.Message{Topic: "t", QoS: 1}, []durability.Target{{Queue: lane.queue, Tag: "9\x00\x00\x00"}}, false)
		tx.Commit()
		link := f.serve(&fakeLink{window: 1})
		<-link.done
		_, abandonErr := f.Abandon(t.Context())
		if err != nil || !errors.Is(link.err, errUnknownFormat) || !errors.Is(abandonErr, errUnknownFormat) || f.Len() != 1 {
			t.Fatalf("Serve gave %v, Abandon %v, and %d are left", link.err, abandonErr, f.Len())
		}
	})
}

func FuzzStoredFormats(f *testing.F) {
	f.Add(encodeTag(goldenLetter.Route), []byte(encodeLetter(&goldenLetter).Properties))
	f.Fuzz(func(t *testing.T, tag string, properties []byte) {
		if route, err := decodeTag(tag); err == nil && encodeTag(route) != tag {
			t.Fatalf("tag %q came back as %q", tag, encodeTag(route))
		}
		letter, err := decodeLetter("", &durability.Entry{Tag: letterVersion, Message: router.Message{Properties: properties}})
		if err == nil && !strings.HasSuffix(string(properties), string(letter.Message.Properties)) {
			t.Fatalf("properties %q came back as %q", properties, letter.Message.Properties)
		}
	})
}
