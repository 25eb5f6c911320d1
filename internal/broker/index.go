package broker

import (
	"strings"

	"holdfast/internal/api/memory"
	"holdfast/internal/mqtt"
	"holdfast/internal/mqtt/topictree"
	"holdfast/router"
)

const (
	maxCacheBytes   = 8 << 20
	cacheEntryBytes = 128
	recipientBytes  = 40
)

type subscription struct {
	mqtt.Subscription
	id      uint32
	tag     tag
	session *session
	slot    int // its place among its set's members
}

// hears is false for a session that has ended, whose subscriptions may not have left the index yet.
func (sub *subscription) hears(topic string) bool {
	return !sub.session.ended && sub.session.permissions.CanRead(topic)
}

// subscriberSet is the ordinary subscriptions to one filter, or one share group's.
type subscriberSet struct {
	members []*subscription
	turn    int // of a share group: where the search for the next member starts
}

type filterEntry struct {
	ordinary subscriberSet
	groups   map[string]*subscriberSet
}

// recipient is a session with all its ordinary subscriptions that match a topic.
type recipient struct {
	session *session
	tag     tag
	ownTag  tag // for its own messages: leaves out No Local subscriptions, and may be empty
}

// match is who may hear a topic. It is valid until the next lookup.
type match struct {
	recipients []recipient
	groups     []*subscriberSet
	generation uint64
}

// subscriptionIndex finds the subscribers of a topic, and remembers them until
// a subscription or a permission changes. The broker's lock guards it.
type subscriptionIndex struct {
	filters     topictree.Filters[*filterEntry]
	count       int
	sharedCount int

	cache      map[string]*match
	cacheBytes int
	// cacheLimitBytes and chargedBytes are as of the last trim. Until the first the limit is 0, so New trims.
	cacheLimitBytes, chargedBytes int
	generation                    uint64
	trimmedAt                     uint64 // the generation at the last trim
	uncached                      match
	walks                         uint64
}

func (x *subscriptionIndex) invalidate() { x.generation++ }

func (x *subscriptionIndex) add(sub *subscription) {
	group, filter := router.SplitShare(sub.Filter)
	entry, ok := x.filters.Get(filter)
	if !ok {
		entry = &filterEntry{}
		x.filters.Set(filter, entry)
	}
	a := &entry.ordinary
	if group != "" {
		if entry.groups == nil {
			entry.groups = map[string]*subscriberSet{}
		}
		if a = entry.groups[group]; a == nil {
			a = &subscriberSet{}
			entry.groups[group] = a
		}
		x.sharedCount++
	}
	sub.slot = len(a.members)
	a.members = append(a.members, sub)
	x.count++
	x.invalidate()
}

func (x *subscriptionIndex) remove(sub *subscription) {
	group, filter := router.SplitShare(sub.Filter)
	entry, _ := x.filters.Get(filter)
	a := &entry.ordinary
	if group != "" {
		a = entry.groups[group]
		x.sharedCount--
	}
	last := len(a.members) - 1
	a.members[sub.slot] = a.members[last]
	a.members[sub.slot].slot = sub.slot
	a.members[last] = nil
	if a.members = a.members[:last]; last == 0 {
		delete(entry.groups, group)
	}
	if len(entry.ordinary.members) == 0 && len(entry.groups) == 0 {
		x.filters.Delete(filter)
	}
	x.count--
	x.invalidate()
}

// group returns the members of a $share filter, or nil.
func (x *subscriptionIndex) group(sharedFilter string) *subscriberSet {
	group, filter := router.SplitShare(sharedFilter)
	if entry, ok := x.filters.Get(filter); ok {
		return entry.groups[group]
	}
	return nil
}

func (x *subscriptionIndex) match(topic string) *match {
	found := x.cache[topic]
	switch {
	case found != nil && found.generation == x.generation:
		return found
	case x.cacheBytes >= x.cacheLimitBytes || x.count == 0:
		x.walk(topic, &x.uncached)
		return &x.uncached
	case found == nil:
		if x.cache == nil {
			x.cache = map[string]*match{}
		}
		found = &match{}
		x.cache[strings.Clone(topic)] = found
		x.cacheBytes += cacheEntryBytes + len(topic)
	}
	before := cap(found.recipients) + cap(found.groups)
	x.walk(topic, found)
	x.cacheBytes += (cap(found.recipients) + cap(found.groups) - before) * recipientBytes
	return found
}

// trimCache lets a full cache follow the traffic, and a stale one let go of ended sessions.
func (x *subscriptionIndex) trimCache(budget *memory.Budget) {
	x.cacheLimitBytes = int(min(maxCacheBytes, budget.Limit()/32))
	budget.Add(memory.Caches, int64(x.cacheBytes-x.chargedBytes))
	if x.chargedBytes = x.cacheBytes; x.cacheBytes >= x.cacheLimitBytes || x.trimmedAt != x.generation {
		x.cache, x.cacheBytes, x.uncached, x.trimmedAt = nil, 0, match{}, x.generation
	}
}

func (x *subscriptionIndex) walk(topic string, into *match) {
	x.walks++
	*into = match{recipients: into.recipients[:0], groups: into.groups[:0], generation: x.generation}
	x.filters.Match(topic, func(entry *filterEntry) bool {
		for _, sub := range entry.ordinary.members {
			if sub.hears(topic) {
				into.include(sub, x.walks)
			}
		}
		for _, group := range entry.groups {
			if group.canRead(topic) {
				into.groups = append(into.groups, group)
			}
		}
		return true
	})
}

func (m *match) include(sub *subscription, walk uint64) {
	s := sub.session
	if s.lastWalk != walk {
		s.lastWalk, s.recipientAt = walk, len(m.recipients)
		m.recipients = append(m.recipients, recipient{session: s})
	}
	r := &m.recipients[s.recipientAt]
	r.tag = r.tag.merge(sub.tag)
	if !sub.NoLocal {
		r.ownTag = r.ownTag.merge(sub.tag)
	}
}
