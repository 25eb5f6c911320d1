package topictree

import (
	"math"
	"strings"
)

// Filters holds a value per topic filter. Strip any $share prefix first.
type Filters[V comparable] struct{ tree[V] }

// Match yields the value of each filter that matches the topic, until yield returns false.
func (f *Filters[V]) Match(topic string, yield func(V) bool) {
	f.root.matchTopic(topic, !strings.HasPrefix(topic, "$"), yield) // [MQTT-4.7.2-1]
}

func (n *node[V]) matchTopic(topic string, wildcards bool, yield func(V) bool) bool {
	level, rest, more := strings.Cut(topic, "/")
	next := [2]*node[V]{n.child(level)}
	if wildcards {
		if !n.child("#").visit(yield) {
			return false
		}
		next[1] = n.child("+")
	}
	for _, child := range next {
		switch {
		case child == nil:
		case more:
			if !child.matchTopic(rest, true, yield) {
				return false
			}
		case !child.visit(yield) || !child.child("#").visit(yield):
			return false
		}
	}
	return true
}

// Topics holds a value per topic.
type Topics[V comparable] struct{ tree[V] }

// Match yields the value of each topic that the filter matches, in no
// particular order, until yield returns false.
func (t *Topics[V]) Match(filter string, yield func(V) bool) {
	t.MatchWithin(filter, new(math.MaxInt), yield)
}

// MatchWithin is Match that takes one from steps for each level that it looks at.
// It reports false if they ran out, or if yield stopped it.
func (t *Topics[V]) MatchWithin(filter string, steps *int, yield func(V) bool) bool {
	return t.root.matchFilter(filter, true, steps, yield)
}

func (n *node[V]) matchFilter(filter string, atRoot bool, steps *int, yield func(V) bool) bool {
	level, rest, more := strings.Cut(filter, "/")
	descend := func(child *node[V]) bool {
		switch *steps--; {
		case *steps < 0:
			return false
		case level == "#":
			return child.matchFilter(level, false, steps, yield)
		case more:
			return child.matchFilter(rest, false, steps, yield)
		}
		return child.visit(yield)
	}
	if level != "#" && level != "+" {
		child := n.child(level)
		return child == nil || descend(child)
	}
	if level == "#" && !n.visit(yield) { // a/# matches a
		return false
	}
	return n.eachChild(func(child *node[V]) bool {
		hidden := atRoot && strings.HasPrefix(child.level, "$") // [MQTT-4.7.2-1]
		return hidden || descend(child)
	})
}
