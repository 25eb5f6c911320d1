package broker

import (
	"errors"
	"fmt"
	"strings"

	"holdfast/internal/api/memory"
	"holdfast/internal/broker/listener"
	"holdfast/internal/mqtt"
	"holdfast/router"
)

// This file charges connections and sessions to the budget of max_memory, and says when
// more are refused. Packets in transit are in input.go, reservation.go and stalled.go, and
// queues in give_way.go. All here needs the lock.

// What the structs, map entries and goroutines take, as TestMemoryIsChargedInFull measures.
const (
	connBytes         = 7 << 10
	sessionBytes      = 640
	subscriptionBytes = 200
	filterLevelBytes  = 56
	mapBytes          = 288
	markBytes         = 56 // one of a session's received or released
	slotBytes         = 24
	aliasBytes        = 64
)

var errNoMemory = errors.New("memory is short")

func noMemory(detail string) error {
	return fmt.Errorf("%w: %w", errNoMemory, refusal(mqtt.QuotaExceeded, detail))
}

// recharge follows any change to what the connection holds.
func (c *conn) recharge() {
	c.charge(c.socketBytes + int64(cap(c.sender.window.slots)*slotBytes+c.reader.aliases.bytes+c.writer.aliases.bytes))
}

func (c *conn) charge(bytes int64) {
	if growth := bytes - c.chargedBytes; growth != 0 {
		c.chargedBytes = bytes
		c.broker.memory.Add(memory.Sessions, growth)
		c.broker.transientBytes += growth
	}
}

// measureSocket is repeated after the handshake, which may agree on compression.
func (c *conn) measureSocket() {
	c.socketBytes = connBytes + listener.MemoryBytes(c.socket)
	c.recharge()
}

// recharge follows any change to what the session holds. Its queue and attributes are the log's to charge.
func (s *session) recharge(b *Broker) {
	held := s.subscriptionBytes + s.feedBytes
	if !s.deleted {
		// Maps do not shrink, so marks count at their most.
		s.mostMarks = max(s.mostMarks, len(s.received)+len(s.released))
		held += sessionBytes + memory.Allocated(len(s.clientID)+len(s.username)) + willBytes(s.will) + int64(s.mostMarks)*markBytes
	}
	growth := held - s.chargedBytes
	if s.chargedBytes = held; !s.persistent {
		b.transientBytes += growth
	}
	b.memory.Add(memory.Sessions, growth)
}

// forgetMarks frees the maps that a burst of QoS 2 has left large and empty.
func (s *session) forgetMarks(b *Broker) {
	if s.mostMarks > fewMarks && len(s.received)+len(s.released) == 0 {
		s.received, s.released, s.mostMarks = nil, nil, 0
		s.recharge(b)
	}
}

func willBytes(w *mqtt.Will) int64 {
	if w == nil {
		return 0
	}
	return 96 + memory.Allocated(len(w.Topic)+len(w.Properties)+len(w.Payload))
}

// filterBytes counts a subscription as if it shared no level of the index with another.
func filterBytes(filter string) int64 {
	bytes := int64(subscriptionBytes+filterLevelBytes*(strings.Count(filter, "/")+1)) + 2*memory.Allocated(len(filter))
	if group, _ := router.SplitShare(filter); group != "" {
		bytes += mapBytes + memory.Allocated(len(filter))
	}
	return bytes
}

// So many QoS 2 exchanges, deliveries in flight and bytes of topic aliases are never refused for memory.
const (
	fewMarks      = 32
	fewInFlight   = 256
	fewAliasBytes = 16 << 10
)

// admitsTransient is for what ends with its connection. That has a share of its
// own, so that a node which is over its limit can still be reached and emptied.
func (b *Broker) admitsTransient(bytes int64) bool {
	return b.memory.Admits(bytes, memory.GrowthPercent) || b.transientBytes+bytes <= b.memory.Limit()/8
}

// admitsGrowth reports whether the session may hold so much more.
func (s *session) admitsGrowth(b *Broker, bytes int64) bool {
	if s.persistent {
		return b.memory.Admits(bytes, memory.GrowthPercent)
	}
	return b.admitsTransient(bytes)
}

// checkMemory refuses a connection, or a new session, for which there is no room.
func (h *handshake) checkMemory(connect *mqtt.Connect) error {
	c, b := h.conn, h.conn.broker
	c.measureSocket()
	needed := 2 * (sessionBytes + int64(len(connect.ClientID)+len(connect.Username)) + willBytes(connect.Will)) // the log has a copy
	lasts := b.settings.capExpiry(requestedExpiry(connect), c.version) != 0
	switch {
	case c.inProcess():
	case lasts && b.sessions.find(b.settings, connect.ClientID, c.identity) == nil && !b.memory.Admits(needed, memory.NewPercent):
		return noMemory("max_memory has no room for a new persistent session")
	case !b.admitsTransient(needed) && (b.sessions.connectionOf(connect.ClientID) == nil || connect.Will != nil && needed > connBytes):
		return noMemory("max_memory has no room for another connection")
	case lasts && willBytes(connect.Will) > connBytes && !b.memory.Admits(needed, memory.GrowthPercent):
		return noMemory("max_memory has no room for a will of this size") // it may outlive the connection
	}
	return nil
}

// limitWindow stops a window from growing once memory is short. The client then gets more as it acknowledges.
func (sn *sender) limitWindow() {
	if w := &sn.window; w.count > fewInFlight && w.count < w.size && !sn.conn.broker.admitsTransient(int64(w.count)*slotBytes) {
		w.size = w.count
	}
}

// ErrRetainedMemory is the ErrRetainedFull that max_memory causes.
var ErrRetainedMemory error = retainedMemoryError{}

type retainedMemoryError struct{}

func (retainedMemoryError) Error() string        { return "max_memory has no room for more retained messages" }
func (retainedMemoryError) Is(target error) bool { return target == ErrRetainedFull }

// hasRetainedMemory reports whether a retained value fits the budget. A replacement that is
// no larger always does, and so does a short one, so that a reading may gain a digit.
func (b *Batch) hasRetainedMemory(m *router.Message) bool {
	const shortBytes, overheadBytes = 64, 256
	budget := b.broker.memory
	if budget.Admits(int64(m.Size()+len(m.Topic)*filterLevelBytes+overheadBytes), memory.NewPercent) {
		return true // even if every byte of the topic began a level
	}
	replaced := -1
	b.tx.Retained(m.Topic, func(old *router.Message) bool {
		replaced = old.Size()
		return false
	})
	if replaced < 0 {
		levels := strings.Count(m.Topic, "/") + 1
		return budget.Admits(int64(m.Size()+len(m.Topic)+levels*filterLevelBytes+overheadBytes), memory.NewPercent)
	}
	return m.Size() <= max(replaced, len(m.Topic)+shortBytes) || budget.Admits(int64(m.Size()-replaced), memory.GrowthPercent)
}
