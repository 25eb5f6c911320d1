// Package topictree indexes values by MQTT topic or by topic filter, so that a
// lookup costs what it finds rather than what is stored. The zero value of each
// tree is empty and ready. Trees are not safe for concurrent change.
package topictree

import "strings"

type node[V comparable] struct {
	children map[string]*node[V]
	value    V
	filled   bool
}

// tree is a map from slash-separated paths, with a node per level.
type tree[V comparable] struct {
	root node[V]
	size int
}

// Len is the number of stored values.
func (t *tree[V]) Len() int { return t.size }

// Get returns the value stored under exactly this path.
func (t *tree[V]) Get(path string) (value V, ok bool) {
	n := &t.root
	for level := range strings.SplitSeq(path, "/") {
		if n = n.children[level]; n == nil {
			return value, false
		}
	}
	return n.value, n.filled
}

// Set stores a value, replacing any other. It keeps no reference to path.
func (t *tree[V]) Set(path string, value V) {
	n := &t.root
	for level := range strings.SplitSeq(path, "/") {
		child := n.children[level]
		if child == nil {
			if n.children == nil {
				n.children = map[string]*node[V]{}
			}
			child = &node[V]{}
			n.children[strings.Clone(level)] = child
		}
		n = child
	}
	if !n.filled {
		t.size++
	}
	n.value, n.filled = value, true
}

// Delete removes the value under exactly this path, and reports whether there was one.
func (t *tree[V]) Delete(path string) bool {
	found := t.root.delete(path)
	if found {
		t.size--
	}
	return found
}

func (n *node[V]) delete(path string) (found bool) {
	level, rest, more := strings.Cut(path, "/")
	child := n.children[level]
	switch {
	case child == nil:
		return false
	case more:
		found = child.delete(rest)
	default:
		var zero V
		found, child.value, child.filled = child.filled, zero, false
	}
	if !child.filled && len(child.children) == 0 {
		delete(n.children, level)
	}
	return found
}

// All yields every value, in no particular order.
func (t *tree[V]) All(yield func(V) bool) { t.root.walk(yield) }

// walk and visit report whether to go on.
func (n *node[V]) walk(yield func(V) bool) bool {
	if !n.visit(yield) {
		return false
	}
	for _, child := range n.children {
		if !child.walk(yield) {
			return false
		}
	}
	return true
}

func (n *node[V]) visit(yield func(V) bool) bool {
	return n == nil || !n.filled || yield(n.value)
}
