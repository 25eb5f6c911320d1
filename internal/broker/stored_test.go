package broker

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/durability"
	"holdfast/internal/mqtt"
	"holdfast/router"
)

var update = flag.Bool("update", false, "rewrite the golden files")

const goldenPath = "testdata/session-v1.golden"

func TestStoredFormat(t *testing.T) {
	lastWill := &mqtt.Will{
		Topic: "will", Payload: []byte("gone"), Properties: router.Properties{}.WithUser("k", "v"),
		QoS: 1, Retain: true, DelaySeconds: 300, HasExpiry: true, ExpirySeconds: 600,
	}
	check(t, []rule{
		{"golden", "a session is stored as it always was", func(r *rig) {
			r.passwords("alice")
			c := r.connect("sensor", user("alice", "secret"), expiry(3600), func(c *mqtt.Connect) { c.Will = lastWill })
			c.subscribeWith(300, mqtt.Subscription{Filter: "a/+", QoS: 2, NoLocal: true, RetainAsPublished: true})
			c.subscribeWith(5, mqtt.Subscription{Filter: "a/#", NoLocal: true}, mqtt.Subscription{Filter: "$share/g/b", QoS: 1})
			c.expectAck(mqtt.PUBREC, c.write(mqtt.Publish{Topic: "c", QoS: 2, PacketID: 513}))
			r.connect("p", user("alice", "secret")).publish(message("a/1", "x", 2), message("b", "y", 1))
			id := c.peek("x").PacketID
			c.peek("y")
			c.ack(mqtt.PUBREC, id)
			c.expectAck(mqtt.PUBREL, id)
			c.drop()

			got := dumpQueue(r, r.log.Queues(queuePrefix + "sensor")[0])
			if *update {
				r.must(os.WriteFile(goldenPath, []byte(got), 0o644))
			}
			want, err := os.ReadFile(goldenPath)
			r.must(err)
			equal(r, "the stored session", got, string(want))
		}},
		{"golden", "and is still read", func(r *rig) {
			s := &session{subscriptions: map[string]*subscription{}}
			for key, value := range goldenAttributes(r) {
				r.must(s.loadAttribute(key, value))
			}
			equal(r, "the record", s.sessionRecord, sessionRecord{
				clientID: "sensor", username: "alice", owned: true, expirySeconds: 3600, leftUnixMs: time.Now().UnixMilli(),
			})
			equal(r, "the same will", reflect.DeepEqual(s.will, lastWill), true)
			sub := s.subscriptions["a/+"]
			equal(r, "the subscription", fmt.Sprint(sub.id, sub.QoS, sub.NoLocal, sub.RetainAsPublished), "300 2 true true")
			equal(r, "the QoS 2 state", fmt.Sprint(s.received, s.released), "map[513:{0 112844655}] map[1:{}]")
		}},
		{"version", "a newer one is refused, and the log is left alone", func(r *rig) {
			r.connect("expired", expiry(1)).disconnect()
			tx := r.log.Begin()
			tx.Put(tx.CreateQueue(queuePrefix+"newer", durability.KeepAll), sessionKey, []byte{storedVersion + 1})
			tx.Commit()
			r.stop()
			r.wait(time.Minute)
			log, err := durability.Open(r.logOptions)
			r.must(err)
			defer log.Close()
			before := log.End()
			if _, err := New(Options{Log: log, Config: r.config}); err == nil || !strings.Contains(err.Error(), "newer Holdfast") {
				r.Fatalf("got %v, want advice to run the newer version", err)
			}
			equal(r, "the log's end", log.End(), before)
		}},
	})
}

func dumpQueue(r *rig, queue *durability.Queue) string {
	var dump strings.Builder
	tx := r.log.Begin()
	attributes := maps.Collect(tx.Attributes(queue))
	tx.Commit()
	for _, key := range slices.Sorted(maps.Keys(attributes)) {
		fmt.Fprintf(&dump, "attribute %s %x\n", key, attributes[key])
	}
	entries, err := queue.Peek(durability.ReadOptions{}, nil)
	r.must(err)
	for _, e := range entries {
		fmt.Fprintf(&dump, "tag %d %x\n", e.Index, e.Tag)
	}
	return dump.String()
}

func goldenAttributes(t testing.TB) map[string][]byte {
	golden, err := os.ReadFile(goldenPath)
	if err != nil {
		t.Fatal(err)
	}
	attributes := map[string][]byte{}
	for line := range strings.Lines(string(golden)) {
		var key string
		var value []byte
		if _, err := fmt.Sscanf(line, "attribute %s %x", &key, &value); err == nil {
			attributes[key] = value
		}
	}
	return attributes
}

func FuzzStoredAttribute(f *testing.F) {
	for key, value := range goldenAttributes(f) {
		f.Add(key, value)
	}
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		s := &session{subscriptions: map[string]*subscription{}}
		if s.loadAttribute(key, value) != nil {
			return
		}
		if record, err := decodeSession(s.encode()); err != nil || record != s.sessionRecord {
			t.Fatalf("%+v came back as %+v, %v", s.sessionRecord, record, err)
		}
		if s.will != nil {
			if again, err := decodeWill(encodeWill(s.will)); err != nil || !bytes.Equal(encodeWill(again), encodeWill(s.will)) {
				t.Fatalf("%+v came back as %+v, %v", s.will, again, err)
			}
		}
	})
}
