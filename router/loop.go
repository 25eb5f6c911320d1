package router

import (
	"bytes"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// LoopMarkKey is the user property in which a node marks a message it routes.
//
// A message carries one mark per node that it has passed. The value is a
// version and hashes, written in the base64url alphabet:
//
//	"1" | node (8 characters) | content (8) | topic (6) | topic (6) ...
//
// Content covers the payload, response topic and correlation data. The topics
// are the names that the message had at that node. A mark whose content no
// longer fits was copied onto another message, such as a reply, and is void.
const LoopMarkKey = "holdfast-via"

const (
	markVersion  = '1'
	nodeChars    = 8
	contentChars = 8
	topicChars   = 6
	markAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
)

// LoopGuard writes and reads the loop marks of one node.
type LoopGuard struct{ node [nodeChars]byte }

// NewLoopGuard returns the guard of the node with the given ID.
func NewLoopGuard(nodeID string) *LoopGuard {
	guard := &LoopGuard{}
	encodeHash(guard.node[:], xxhash.Sum64String(nodeID))
	return guard
}

// Check reports whether m has passed this node before, unchanged and under its
// present topic or under nextTopic, and how many nodes it has passed in all.
func (g *LoopGuard) Check(m *Message, nextTopic string) (returned bool, hops int) {
	var content [contentChars]byte
	for found := range m.Properties.all {
		mark, ok := parseMark(found)
		if !ok {
			continue
		}
		if content[0] == 0 {
			content = contentHash(m)
		}
		if !bytes.Equal(mark.content, content[:]) {
			continue
		}
		hops++
		if g.owns(mark) && (mark.lists(m.Topic) || mark.lists(nextTopic)) {
			returned = true
		}
	}
	return returned, hops
}

// Mark appends m's properties to buffer, less any void marks, and records that
// m passes this node and goes on under nextTopic. Marking a message again on
// its way through the same node adds the topic, but no hop.
func (g *LoopGuard) Mark(buffer Properties, m *Message, nextTopic string) Properties {
	content := contentHash(m)
	var own loopMark
	for found := range m.Properties.all {
		mark, ok := parseMark(found)
		switch {
		case ok && !bytes.Equal(mark.content, content[:]):
		case ok && own.topics == nil && g.owns(mark) && mark.lists(m.Topic):
			own = mark
		default:
			buffer = append(buffer, found.encoded...)
		}
	}
	buffer = appendField(append(buffer, userPropertyID), LoopMarkKey)
	buffer = append(buffer, 0, 0)
	start := len(buffer)
	buffer = append(append(append(buffer, markVersion), g.node[:]...), content[:]...)
	topicsStart := len(buffer)
	buffer = append(buffer, own.topics...)
	for _, topic := range [...]string{m.Topic, nextTopic} {
		if hash := topicHash(topic); !listed(buffer[topicsStart:], hash) {
			buffer = append(buffer, hash[:]...)
		}
	}
	length := len(buffer) - start
	buffer[start-2], buffer[start-1] = byte(length>>8), byte(length)
	return buffer
}

type loopMark struct{ node, content, topics []byte }

// maxMarkChars keeps a mark that Mark extends far below MQTT's limit on a string.
const maxMarkChars = 1024

func parseMark(p property) (loopMark, bool) {
	const head = 1 + nodeChars + contentChars
	value := p.value
	if p.id != userPropertyID || string(p.key) != LoopMarkKey || len(value) <= head ||
		len(value) > maxMarkChars || value[0] != markVersion || (len(value)-head)%topicChars != 0 {
		return loopMark{}, false
	}
	return loopMark{node: value[1 : 1+nodeChars], content: value[1+nodeChars : head], topics: value[head:]}, true
}

func (g *LoopGuard) owns(mark loopMark) bool { return bytes.Equal(mark.node, g.node[:]) }

func (mark loopMark) lists(topic string) bool { return listed(mark.topics, topicHash(topic)) }

func listed(topics []byte, hash [topicChars]byte) bool {
	for candidate := range slices.Chunk(topics, topicChars) {
		if bytes.Equal(candidate, hash[:]) {
			return true
		}
	}
	return false
}

func topicHash(topic string) (hash [topicChars]byte) {
	encodeHash(hash[:], xxhash.Sum64String(topic))
	return hash
}

func contentHash(m *Message) (hash [contentChars]byte) {
	sum := xxhash.Sum64(m.Payload)
	for found := range m.Properties.all {
		if found.id == responseTopicID || found.id == correlationDataID {
			sum += xxhash.Sum64(found.encoded) // a sum, since brokers may reorder properties
		}
	}
	encodeHash(hash[:], sum)
	return hash
}

func encodeHash(into []byte, hash uint64) {
	for i := range into {
		into[i] = markAlphabet[hash&63]
		hash >>= 6
	}
}
