package archive

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/router"
)

func TestWalkMatchesAPlainScan(t *testing.T) {
	t.Parallel()
	n, random := newNode(t).start(), rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var all []Row
	for range 150 {
		n.advance(time.Duration(random.IntN(3)) * time.Second)
		topic := pick("a", "a-b", "ä", "$a", "") + pick("/", "/x", "/x/y", "/%", "b", "/y") + pick("", "", "/z")
		if random.IntN(10) == 0 {
			topic = "a"
		}
		all = append(all, Row{ULID: n.publish(topic, "x"), Topic: topic, Time: n.clock()})
	}
	n.settle()
	for range 60 {
		s, some := Selection{Limit: 10 + random.IntN(30)}, func() Row { return all[random.IntN(len(all))] }
		s.Filter = pick("", "#", "a/#", "a/+", "+/x/#", "a/x", "a/%", "/#", "$a/#", "ä/+/z", "$share/g/a/#", "none/#")
		if random.IntN(2) == 0 {
			s.Since = some().Time
			s.Until = s.Since.Add(time.Minute)
		}
		if random.IntN(3) == 0 {
			s.Prefix = strings.ToLower(some().ULID[:7])
		}
		if got, want := walkAll(t, n.Reader, s), plainScan(all, s); !slices.Equal(got, want) {
			t.Fatalf("%+v:\n got %q\nwant %q", s, got, want)
		}
	}
}

func walkAll(t *testing.T, reader Reader, s Selection) (ids []string) {
	for {
		next, err := reader.Walk(t.Context(), s, func(rows []Row) error {
			for _, row := range rows {
				ids = append(ids, row.ULID)
			}
			return nil
		})
		check(t, err)
		if s.Before = next; next == "" {
			return ids
		}
	}
}

func plainScan(all []Row, s Selection) (ids []string) {
	for _, row := range slices.Backward(all) {
		inTime := !row.Time.Before(s.Since) && (s.Until.IsZero() || row.Time.Before(s.Until))
		if inTime && (s.Filter == "" || router.Match(s.Filter, row.Topic)) && strings.HasPrefix(row.ULID, strings.ToUpper(s.Prefix)) {
			ids = append(ids, row.ULID)
		}
	}
	return ids
}

func TestGet(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	id := n.publish("a", "\x00\xff")
	n.settle()
	row, err := n.Get(t.Context(), strings.ToLower(id))
	check(t, err)
	if payload, _ := row.Bytes(); string(payload) != "\x00\xff" || row.ULID != id || !row.Time.Equal(n.clock()) || string(row.Headers) != "{}" {
		t.Errorf("row is %+v", row)
	}
	for id, want := range map[string]error{"01ARZ3NDEKTSV4RRFFQ69G5FAV": ErrNotFound, id[:25]: ErrInvalid, "": ErrInvalid} {
		if _, err := n.Get(t.Context(), id); !errors.Is(err, want) {
			t.Errorf("%q: %v, want %v", id, err, want)
		}
	}
}

func TestInvalidSelections(t *testing.T) {
	for _, s := range []Selection{
		{}, {Limit: MaxPageRows + 1}, {Limit: 1, Filter: "a/#/b"}, {Limit: 1, Prefix: "0%1"}, {Limit: 1, Before: "x"},
		{Limit: 1, Since: time.Unix(2, 0), Until: time.Unix(1, 0)},
	} {
		if _, err := (Reader{}).List(t.Context(), s); !errors.Is(err, ErrInvalid) {
			t.Errorf("%+v: %v", s, err)
		}
	}
}

func TestParseMoment(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"90m": "2026-03-10T10:30:00Z", "-2d": "2026-03-08T12:00:00Z", "2026-03-01": "2026-03-01T00:00:00Z",
		"2026-03-01 14:30": "2026-03-01T14:30:00Z", "2026-03-01T14:30:00.25+01:00": "2026-03-01T13:30:00.25Z",
	} {
		if got, err := ParseMoment(text, now); err != nil || got.UTC().Format(time.RFC3339Nano) != want {
			t.Errorf("%q gave %v, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"15", "yesterday", "03/01/2026", "2026-13-01", "--1h"} {
		if _, err := ParseMoment(text, now); !errors.Is(err, ErrInvalid) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func FuzzParseMoment(f *testing.F) {
	f.Add("9999-12-31")
	f.Add("65535d")
	f.Fuzz(func(t *testing.T, text string) {
		moment, err := ParseMoment(text, time.Unix(1e9, 0))
		if _, invalid := parseULID(firstULIDAt(moment)); invalid != nil || err != nil && !errors.Is(err, ErrInvalid) {
			t.Errorf("%q gave %v, %v", text, moment, err)
		}
	})
}
