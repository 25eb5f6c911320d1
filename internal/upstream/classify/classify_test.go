package classify

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"holdfast/router"
)

func filter(id uint32, text string, routes ...string) Filter {
	f := Filter{Filter: text, ID: id}
	for _, route := range routes {
		name, prefix, _ := strings.Cut(route, ":")
		f.Routes = append(f.Routes, router.Route{Name: name, Filter: text, To: router.Local, AddPrefix: prefix, QoS: 1})
	}
	return f
}

func removed(f Filter) Filter {
	f.Removed = true
	return f
}

func describe(v Verdict) string {
	var words []string
	for _, route := range v.Routes {
		words = append(words, route.Name)
	}
	slices.Sort(words)
	if v.Replay != nil {
		words = append(words, "replay")
	}
	for word, applies := range map[string]bool{
		"held":               v.Replay != nil && v.Replay.Held,
		"parked":             v.Park,
		"unmatched":          v.Unmatched,
		"marker " + v.Marker: v.Marker != "",
	} {
		if applies {
			words = append(words, word)
		}
	}
	return strings.Join(words, " ")
}

func TestClassify(t *testing.T) {
	overlap := []Filter{filter(1, "a/#", "wide", "twin:t/"), filter(2, "$share/g/a/b", "narrow:n/")}
	audit := []Filter{filter(1, "#", "audit:audit/"), removed(filter(2, "$share/g/cmd/#", "cmd"))}
	renamed := []Filter{filter(3, "cmd/+", "new"), removed(filter(2, "cmd/#", "old"))}
	seeded := []Filter{filter(1, "a/b", "wanted"), removed(filter(2, "a/#"))}
	for _, c := range []struct {
		name    string
		filters []Filter
		policy  Policy
		topic   string
		qos     byte
		ids     []uint32
		want    string
	}{
		{"a copy per filter, first", overlap, Hold, "a/b", 1, []uint32{1}, "twin wide"},
		{"a copy per filter, second", overlap, Hold, "a/b", 1, []uint32{2}, "narrow"},
		{"one copy with every identifier", overlap, Hold, "a/b", 1, []uint32{2, 1, 2}, "narrow twin wide"},
		{"one copy with none", overlap, Hold, "a/b", 1, nil, "narrow twin wide"},
		{"a stranger's identifier", overlap, Hold, "a/b", 1, []uint32{9}, "narrow twin wide"},
		{"our number on a stranger's filter", overlap, Hold, "a/c", 1, []uint32{2}, "twin wide"},
		{"an orphaned filter", overlap, Hold, "z", 1, []uint32{1}, "unmatched"},
		{"the audit's own copy", audit, Hold, "cmd/1", 1, []uint32{1}, "audit"},
		{"an audit does not stand in", audit, Hold, "cmd/1", 1, []uint32{2}, "replay held"},
		{"nor does it by topic", audit, Hold, "cmd/1", 2, nil, "replay held"},
		{"drain", audit, Drain, "cmd/1", 1, []uint32{2}, "cmd replay"},
		{"drain of one copy for both", audit, Drain, "cmd/1", 1, []uint32{1, 2}, "audit cmd replay"},
		{"park of one copy for both", audit, Park, "cmd/1", 1, []uint32{1, 2}, "audit replay parked"},
		{"QoS 0 fails nothing", audit, Hold, "cmd/1", 0, []uint32{2}, "cmd"},
		{"QoS 0 is not parked", audit, Park, "cmd/1", 0, []uint32{2}, "cmd"},
		{"a stand-in", renamed, Hold, "cmd/1", 1, []uint32{2}, "new"},
		{"a stand-in gets one copy", renamed, Hold, "cmd/1", 1, []uint32{2, 3}, "new"},
		{"beyond the stand-in", renamed, Hold, "cmd/1/2", 1, []uint32{2}, "replay held"},
		{"seeded, fail closed", seeded, Hold, "a/b", 1, nil, "replay held"},
		{"seeded, drain", seeded, Drain, "a/c", 1, nil, "replay parked"},
		{"seeded and wanted, drain", seeded, Drain, "a/b", 1, nil, "wanted replay parked"},
		{"seeded, QoS 0", seeded, Hold, "a/c", 0, nil, "parked"},
		{"ephemeral, under way", audit, Pass, "cmd/1", 1, []uint32{2}, "cmd"},
		{"ephemeral, live", audit, Pass, "cmd/1", 1, nil, "audit"},
	} {
		table := NewTable(c.filters, c.policy, "", c.ids != nil)
		got := new(Classifier).Classify(table, &router.Message{Topic: c.topic, QoS: c.qos}, c.ids)
		if describe(got) != c.want {
			t.Errorf("%s: got %q, want %q", c.name, describe(got), c.want)
		}
	}
}

func TestTopicAndExcludeDecideWhatIsCovered(t *testing.T) {
	with := func(f Filter, topic string, exclude ...string) Filter {
		f.Routes[0].Topic, f.Routes[0].Exclude = topic, router.NewFilterList(exclude...)
		return f
	}
	old := removed(with(filter(1, "cmd/+/+", "old"), "site/{2}", "cmd/debug/+"))
	for _, c := range []struct {
		wanted      Filter
		topic, want string
	}{
		{with(filter(2, "cmd/a/+", "new"), "site/{1}"), "cmd/a/b", "new"},
		{with(filter(2, "+/+/b", "new"), "site/{2}"), "cmd/a/b", "replay held"},
		{with(filter(2, "cmd/a/+", "new"), ""), "cmd/a/b", "replay held"},
		{with(filter(2, "cmd/a/+", "new"), "site/{1}", "cmd/a/b"), "cmd/a/b", "replay held"},
		{with(filter(2, "cmd/a/+", "new"), "site/{1}", "cmd/a/c"), "cmd/a/b", "new"},
		{filter(2, "other", "new"), "cmd/debug/b", "old"}, // which counts it as excluded
	} {
		table := NewTable([]Filter{old, c.wanted}, Hold, "", true)
		if got := describe(new(Classifier).Classify(table, &router.Message{Topic: c.topic, QoS: 1}, []uint32{1})); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestMarkersReachNoRoute(t *testing.T) {
	table := NewTable([]Filter{filter(1, "#", "all"), {Filter: "old", ID: 2, Barrier: true}}, Hold, "new", true)
	for topic, want := range map[string]string{"new": "marker n1", "old": "marker n1", "other": "all"} {
		if got := describe(new(Classifier).Classify(table, Marker(topic, "n1"), []uint32{1})); got != want {
			t.Errorf("a marker on %s: got %q, want %q", topic, got, want)
		}
	}
}

func manyFilters(count int) *Table {
	filters := []Filter{filter(1, "site/#", "site"), filter(2, "site/+/alarm", "alarm:x/")}
	for i := range count {
		filters = append(filters, filter(uint32(i+3), fmt.Sprintf("other/%d/#", i), "other"))
	}
	return NewTable(filters, Hold, "barrier", true)
}

func TestOrdinaryTrafficAllocatesNothing(t *testing.T) {
	table, message := manyFilters(1000), &router.Message{Topic: "site/1/alarm", QoS: 1}
	var c Classifier
	for _, ids := range [][]uint32{{1}, {1, 2}, nil} {
		if allocations := testing.AllocsPerRun(100, func() {
			c.Reset()
			c.Classify(table, message, ids)
		}); allocations != 0 {
			t.Errorf("identifiers %v: %v allocations", ids, allocations)
		}
	}
}

func BenchmarkClassify(b *testing.B) {
	for _, others := range []int{0, 10000} {
		for name, ids := range map[string][]uint32{"identifier": {1}, "topic": nil} {
			b.Run(fmt.Sprintf("%s/others=%d", name, others), func(b *testing.B) {
				table, message := manyFilters(others), &router.Message{Topic: "site/1/level", QoS: 1}
				var c Classifier
				for b.Loop() {
					c.Classify(table, message, ids)
				}
			})
		}
	}
}
