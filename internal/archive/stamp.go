package archive

import (
	"slices"

	"holdfast/durability"
	"holdfast/router"
)

const (
	ulidProperty   = "ulid"
	originProperty = "origin_ulid"

	// maxMemoryFeedBytes bounds the feed when durability is off. On disk, the
	// log's own limit does.
	maxMemoryFeedBytes = 256 << 20
)

// A feed entry's tag says what it does to the table. Tags are stored in the log.
const (
	tagInsert       = ""
	tagDeleteNewest = "n"
	tagDeleteResent = "r" // like "n", unless its first copy has done that
	tagDeleteNamed  = "u" // the last origin_ulid names the row
)

// Stamp gives a message that enters its ULID, replacing m.Properties. Call it
// once per message, in the Tx that appends it, so that the feed is in ULID
// order. If ok, add target to that Append. Resent is the DUP flag.
func (a *Archive) Stamp(tx *durability.Tx, m *router.Message, resent bool) (target durability.Target, ok bool) {
	properties, broughtULID := demoteULIDs(m.Properties)
	m.Properties = properties.WithUser(ulidProperty, a.ids.next(tx, a.now()).String())

	if slices.ContainsFunc(a.settings.Load().ExcludeTopics, func(filter string) bool { return router.Match(filter, m.Topic) }) {
		a.counters.excluded.Add(1)
		return durability.Target{}, false
	}
	if a.feed.InMemory() && a.feed.Bytes() >= a.maxMemoryBytes {
		a.counters.dropped.Add(1)
		return durability.Target{}, false
	}
	target = durability.Target{Queue: a.feed, Tag: tagInsert}
	if m.Retain && len(m.Payload) == 0 {
		switch {
		case broughtULID:
			target.Tag = tagDeleteNamed
		case resent:
			target.Tag = tagDeleteResent
		default:
			target.Tag = tagDeleteNewest
		}
	}
	return target, true
}

// demoteULIDs turns each ulid property into an origin_ulid behind those that
// the message already has, which lists its earlier IDs oldest first.
func demoteULIDs(properties router.Properties) (demoted router.Properties, found bool) {
	if _, found = properties.User(ulidProperty); !found {
		return properties, false
	}
	demoted = properties.WithoutUser(ulidProperty)
	for key, value := range properties.Users() {
		if key == ulidProperty {
			demoted = append(demoted, router.Properties(nil).WithUser(originProperty, value)...)
		}
	}
	return demoted, true
}
