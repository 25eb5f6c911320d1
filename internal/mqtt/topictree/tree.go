// Package topictree indexes values by MQTT topic or by topic filter, so that a
// lookup costs what it finds rather than what is stored. The zero value of each
// tree is empty and ready. Trees are not safe for concurrent change.
package topictree

import (
	"strings"

	"holdfast/internal/api/memory"
)

// Most nodes have one child or none, so the first is kept without a map, which is several times a node's size.
type node[V comparable] struct {
	level  string
	first  *node[V]
	others map[string]*node[V]
	value  V
	filled bool
	most   int32 // of others, for memory.Delete
}

func (n *node[V]) child(level string) *node[V] {
	if n.first != nil && n.first.level == level {
		return n.first
	}
	return n.others[level]
}

// The memory of a node, of a map with few children, and of each child in a map.
const nodeBytes, mapBytes, mapEntryBytes = 48, 256, 48

// bytes is the memory that the node and its map take, without its children.
func (n *node[V]) bytes() int64 {
	bytes := nodeBytes + (len(n.level)+len(n.level)/16+7)&^7
	if n.others != nil {
		bytes += max(mapBytes, len(n.others)*mapEntryBytes)
	}
	return int64(bytes)
}

func (n *node[V]) addChild(level string) *node[V] {
	child := &node[V]{level: strings.Clone(level)}
	switch {
	case n.first == nil:
		n.first = child
	case n.others == nil:
		n.others = map[string]*node[V]{child.level: child}
	default:
		n.others[child.level] = child
	}
	return child
}

func (n *node[V]) removeChild(child *node[V]) {
	if n.first == child {
		n.first = nil
	} else if n.others = memory.Delete(n.others, child.level, &n.most); len(n.others) == 0 {
		n.others, n.most = nil, 0
	}
}

func (n *node[V]) isEmpty() bool { return !n.filled && n.first == nil && n.others == nil }

// eachChild, walk and visit report whether to go on.
func (n *node[V]) eachChild(step func(*node[V]) bool) bool {
	if n.first != nil && !step(n.first) {
		return false
	}
	for _, child := range n.others {
		if !step(child) {
			return false
		}
	}
	return true
}

// tree is a map from slash-separated paths, with a node per level.
type tree[V comparable] struct {
	root  node[V]
	size  int
	bytes int64
}

// Bytes is about the memory of the tree, for values of one word.
func (t *tree[V]) Bytes() int64 { return t.bytes }

// Len is the number of stored values.
func (t *tree[V]) Len() int { return t.size }

// Get returns the value stored under exactly this path.
func (t *tree[V]) Get(path string) (value V, ok bool) {
	n := &t.root
	for level := range strings.SplitSeq(path, "/") {
		if n = n.child(level); n == nil {
			return value, false
		}
	}
	return n.value, n.filled
}

// Set stores a value, replacing any other. It keeps no reference to path.
func (t *tree[V]) Set(path string, value V) {
	n := &t.root
	for level := range strings.SplitSeq(path, "/") {
		child := n.child(level)
		if child == nil {
			t.bytes -= n.bytes()
			child = n.addChild(level)
			t.bytes += n.bytes() + child.bytes()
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
	found := t.root.delete(path, &t.bytes)
	if found {
		t.size--
	}
	return found
}

func (n *node[V]) delete(path string, bytes *int64) (found bool) {
	level, rest, more := strings.Cut(path, "/")
	child := n.child(level)
	switch {
	case child == nil:
		return false
	case more:
		found = child.delete(rest, bytes)
	default:
		var zero V
		found, child.value, child.filled = child.filled, zero, false
	}
	if child.isEmpty() {
		*bytes -= n.bytes() + child.bytes()
		n.removeChild(child)
		*bytes += n.bytes()
	}
	return found
}

// All yields every value, in no particular order.
func (t *tree[V]) All(yield func(V) bool) { t.root.walk(yield) }

func (n *node[V]) walk(yield func(V) bool) bool {
	return n.visit(yield) && n.eachChild(func(child *node[V]) bool { return child.walk(yield) })
}

func (n *node[V]) visit(yield func(V) bool) bool {
	return n == nil || !n.filled || yield(n.value)
}
