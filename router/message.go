// Package router holds what every part of Holdfast agrees on: messages, topic
// filters, routes and the loop guard. It does no I/O.
package router

import (
	"bytes"
	"strings"
)

// Message is an application message, apart from any one connection or packet.
type Message struct {
	Topic      string
	Payload    []byte
	Properties Properties

	// ArrivedUnixMs is when the message entered this node.
	ArrivedUnixMs int64
	// ExpiresUnixMs is when its MQTT 5 expiry interval ends, or 0 for never.
	ExpiresUnixMs int64

	QoS    byte
	Retain bool
}

// Size is the number of bytes in the topic, properties and payload.
func (m *Message) Size() int {
	return len(m.Topic) + len(m.Properties) + len(m.Payload)
}

// Expired reports whether the message's own expiry interval has ended.
func (m *Message) Expired(nowUnixMs int64) bool {
	return m.ExpiresUnixMs != 0 && nowUnixMs >= m.ExpiresUnixMs
}

// Clone returns a copy that shares no memory with m, for keeping a message
// that was parsed in place.
func (m *Message) Clone() Message {
	clone := *m
	clone.Topic = strings.Clone(m.Topic)
	clone.Payload = bytes.Clone(m.Payload)
	clone.Properties = bytes.Clone(m.Properties)
	return clone
}
