package archive

import (
	"encoding/json"
	"os"
	"slices"
	"testing"
	"time"

	"holdfast/router"
)

func TestULIDsGrowWhateverTheClockDoes(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.config.ExcludeTopics = []string{"excluded"}
	n.start()
	last := ""
	expectGrowth := func(when, topic string) {
		t.Helper()
		for range 20 {
			id := n.publish(topic, "x")
			if _, err := parseULID(id); err != nil || id <= last {
				t.Fatalf("%s: %q follows %q (%v)", when, id, last, err)
			}
			last = id
		}
	}
	expectGrowth("within a millisecond", "a")
	n.advance(-time.Hour)
	expectGrowth("after a step back", "a")
	n.advance(2 * time.Hour)
	expectGrowth("on an excluded topic", "excluded")

	n.stop()
	n.advance(-48 * time.Hour)
	n.start()
	expectGrowth("after a restart, where only the log knows the newest", "a")

	n.stop()
	check(t, os.RemoveAll(n.logDir))
	n.start()
	expectGrowth("after losing the log, where only the database knows", "a")
	n.expect(`SELECT count(*) FROM msg`, "80")
}

func TestBroughtULIDBecomesOrigin(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	first := n.publish("a", "first")
	second := n.enter(message("a", "second", "ulid", first, "origin_ulid", "older", "k", "v"))

	var got []string
	for key, value := range second.Properties.Users() {
		got = append(got, key+"="+value)
	}
	if want := []string{"origin_ulid=older", "k=v", "origin_ulid=" + first, "ulid=" + ulidOf(&second)}; !slices.Equal(got, want) {
		t.Errorf("properties are %q, want %q", got, want)
	}
	n.expectPayloads("first", "second")
}

func TestColumns(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	n.enter(
		message("a", "007"), message("a", ""), message("a", "grüß"), message("a", "\xff\x01"), message("a", "a\x00b"),
		router.Message{Topic: "b", Payload: []byte("kept"), Retain: true, QoS: 2},
		message("c", "x", "unit", "<°C>", "tag", "1", "", "\"\n", "tag", "2"),
	)
	n.expect(`SELECT typeof(payload) || ' ' || hex(payload) FROM msg WHERE topic = 'a' ORDER BY ulid`,
		"text 303037", "text ", "text 6772C3BCC39F", "blob FF01", "blob 610062")
	n.expect(`SELECT quote(retain) || quote(qos) || quote(headers) FROM msg WHERE topic = 'b'`, "12NULL")
	n.expect(`SELECT headers FROM msg WHERE topic = 'c'`, `{"unit":"<°C>","tag":["1","2"],"":"\"\n"}`)
}

func TestExclusionsFollowReconfigure(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.config.ExcludeTopics, n.config.ExcludeHeaders = []string{"debug/#", "+/ping"}, []string{"token"}
	n.start()
	for _, topic := range []string{"debug", "debug/a", "a/ping", "a/pong"} {
		n.publish(topic, "x", "token", "secret", "k", "v")
	}
	n.settle()
	n.config.ExcludeTopics, n.config.ExcludeHeaders = nil, []string{"#"}
	n.Reconfigure(n.config)
	if seen := n.enter(message("debug", "x", "k", "v")); headersJSON(seen.Properties, nil) != `{"k":"v"}` {
		t.Error("exclude_headers took a property from subscribers")
	}
	n.expect(`SELECT topic || ' ' || quote(headers) FROM msg ORDER BY ulid`, `a/pong '{"k":"v"}'`, "debug NULL")
}

func FuzzHeadersAreJSON(f *testing.F) {
	f.Add("k", "v", "\u2028\\")
	f.Fuzz(func(t *testing.T, key, first, second string) {
		if !isText([]byte(key+" "+first+" "+second)) || len(key+first+second) > 65535 || key == ulidProperty {
			t.Skip()
		}
		var object map[string][]string
		text := headersJSON(message("", "", key, first, key, second).Properties, nil)
		if err := json.Unmarshal([]byte(text), &object); err != nil || !slices.Equal(object[key], []string{first, second}) {
			t.Errorf("%s: %v", text, err)
		}
	})
}
