package router

import (
	"strings"
	"testing"
)

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		filter, topic string
		want          bool
	}{
		{"a/b", "a/b", true}, {"a/b", "a/B", false}, {"a/b", "a/b/", false},
		{"a/#", "a", true}, {"a/#", "a/b/c", true}, {"a/#", "ab", false},
		{"a/+", "a", false}, {"a/+", "a/", true}, {"a/+", "a/b/c", false},
		{"+/+", "/a", true}, {"+", "/a", false}, {"a/+/#", "a/b", true},
		{"#", "$SYS/x", false}, {"+/x", "$SYS/x", false}, {"$SYS/#", "$SYS/x", true}, {"a/+", "a/$b", true},
		{"$share/g/a/+", "a/b", true}, {"$share/g/#", "$SYS/x", false},
	} {
		if got := Match(c.filter, c.topic); got != c.want {
			t.Errorf("Match(%q, %q) = %v", c.filter, c.topic, got)
		}
	}
}

func TestValidation(t *testing.T) {
	for _, filter := range []string{"#", "+", "/", "a/+/#", "$share/g/#", "$share", "$SYS/#", "ä/ö"} {
		if err := ValidateFilter(filter); err != nil {
			t.Errorf("filter %q: %v", filter, err)
		}
	}
	for _, filter := range []string{"", "a#", "#/a", "a/#/", "a+/b", "$share/g", "$share//a", "$share/+/a", "$share/g/", "a\x00", "\xff"} {
		if ValidateFilter(filter) == nil {
			t.Errorf("filter %q was accepted", filter)
		}
	}
	for _, topic := range []string{"", "a/+", "#", "a\x00", "\xff", strings.Repeat("a", 65536)} {
		if ValidateTopic(topic) == nil {
			t.Errorf("topic %.20q was accepted", topic)
		}
	}
}

// paths returns every path of up to depth levels.
func paths(depth int, levels ...string) []string {
	all := append([]string{}, levels...)
	if depth > 1 {
		for _, rest := range paths(depth-1, levels...) {
			for _, level := range levels {
				all = append(all, level+"/"+rest)
			}
		}
	}
	return all
}

func TestOverlapAgreesWithMatch(t *testing.T) {
	topics := paths(4, "a", "b", "other", "$s")
	var filters []string
	for _, filter := range paths(3, "a", "b", "$s", "+", "#") {
		if ValidateFilter(filter) == nil {
			filters = append(filters, filter)
		}
	}
	matches := map[string][]bool{}
	for _, filter := range filters {
		for _, topic := range topics {
			matches[filter] = append(matches[filter], Match(filter, topic))
		}
	}
	for _, outer := range filters {
		for _, inner := range filters {
			shared := false
			for i, inInner := range matches[inner] {
				shared = shared || inInner && matches[outer][i]
			}
			if Overlap(outer, inner) != shared {
				t.Fatalf("%q and %q: want Overlap %v", outer, inner, shared)
			}
		}
	}
}

func TestRewrite(t *testing.T) {
	route := Route{StripPrefix: "site1/", AddPrefix: "plant/"}
	for topic, want := range map[string]string{"site1/cmd": "plant/cmd", "other/site1/x": "plant/other/site1/x"} {
		if got := route.Rewrite(topic); got != want {
			t.Errorf("Rewrite(%q) = %q, want %q", topic, got, want)
		}
	}
}

func FuzzFilter(f *testing.F) {
	f.Add("$share/g/a/+/#", "a/b")
	f.Fuzz(func(t *testing.T, filter, topic string) {
		if ValidateFilter(filter) != nil || ValidateTopic(topic) != nil || strings.HasPrefix(topic, sharePrefix) {
			return
		}
		if !Overlap(filter, filter) || Match(filter, topic) != Overlap(filter, topic) {
			t.Fatalf("%q and %q disagree", filter, topic)
		}
	})
}
