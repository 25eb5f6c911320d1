package router

import (
	"slices"
	"testing"
)

// pass returns m as it leaves a node under a new topic.
func pass(guard *LoopGuard, m Message, topic string) Message {
	m.Properties, m.Topic = guard.Mark(nil, &m, topic), topic
	return m
}

func TestLoopGuard(t *testing.T) {
	a, b := NewLoopGuard("a"), NewLoopGuard("b")
	first := Message{Topic: "t", Payload: []byte("21.5"), Properties: Properties(nil).WithUser("unit", "C")}
	fromA := pass(a, first, "site/t")
	changed := func(m Message, change func(*Message)) Message {
		change(&m)
		return m
	}
	for name, c := range map[string]struct {
		message   Message
		nextTopic string
		returned  bool
		hops      int
	}{
		"new":                          {first, "t", false, 0},
		"echo":                         {fromA, "x", true, 1},
		"back under its first topic":   {pass(b, fromA, "t"), "x", true, 2},
		"rewritten to its first topic": {pass(b, fromA, "other"), "t", true, 2},
		"rewritten on the way":         {pass(b, fromA, "other"), "other", false, 2},
		"through another node only":    {pass(b, first, "t"), "t", false, 1},
		"twice through one node":       {pass(b, pass(b, first, "u"), "v"), "v", false, 1},
		"with a property added":        {changed(fromA, func(m *Message) { m.Properties = m.Properties.WithUser("ulid", "1") }), "t", true, 1},
		"reply on the same topic":      {changed(fromA, func(m *Message) { m.Payload = []byte("ok") }), "t", false, 0},
		"reply with the same payload":  {changed(fromA, func(m *Message) { m.Topic = "reply" }), "reply", false, 1},
		"reply with correlation data": {changed(fromA, func(m *Message) {
			m.Properties = append(Properties{correlationDataID, 0, 1, 7}, m.Properties...)
		}), "t", false, 0},
	} {
		if returned, hops := a.Check(&c.message, c.nextTopic); returned != c.returned || hops != c.hops {
			t.Errorf("%s: returned %v after %d hops, want %v after %d", name, returned, hops, c.returned, c.hops)
		}
	}
}

func TestMarkDropsVoidMarksAndKeepsTheRest(t *testing.T) {
	a, b := NewLoopGuard("a"), NewLoopGuard("b")
	m := Message{Topic: "t", Payload: []byte("ask"), Properties: Properties(nil).WithUser(LoopMarkKey, "2-newer").WithUser("k", "v")}
	reply := pass(a, m, "t")
	reply.Payload = []byte("answer")
	var keys []string
	for key := range pass(b, reply, "t").Properties.Users() {
		keys = append(keys, key)
	}
	if want := []string{LoopMarkKey, "k", LoopMarkKey}; !slices.Equal(keys, want) {
		t.Fatalf("got properties %q, want %q", keys, want)
	}
}

// Marks cross between versions, so their form is fixed.
func TestMarkIsStable(t *testing.T) {
	marked := pass(NewLoopGuard("edge-1"), Message{Topic: "t", Payload: []byte("21.5")}, "site/t")
	if got, _ := marked.Properties.User(LoopMarkKey); got != "1DTxD2M20CPf1ONJCkh6FF29FNnvD" {
		t.Fatalf("the mark is %q", got)
	}
}

func FuzzLoopMark(f *testing.F) {
	guard := NewLoopGuard("a")
	f.Add([]byte(pass(guard, Message{Topic: "t"}, "u").Properties), "t")
	f.Add([]byte(Properties(nil).WithUser(LoopMarkKey, "1")), "t")
	f.Fuzz(func(t *testing.T, properties []byte, topic string) {
		m := Message{Topic: topic, Properties: properties}
		_, before := guard.Check(&m, topic)
		marked := pass(guard, m, "next")
		if returned, after := guard.Check(&marked, topic); !returned || after < before || after > before+1 {
			t.Fatalf("after marking: returned %v, hops from %d to %d", returned, before, after)
		}
	})
}
