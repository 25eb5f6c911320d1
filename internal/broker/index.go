package broker

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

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
	ordinary   subscriberSet
	groups     map[string]*subscriberSet
	mostGroups int32 // for memory.Delete
}

// recipient is a session with all its ordinary subscriptions that match a topic.
type recipient struct {
	session *session
	tag     tag
	ownTag  tag // for its own messages: leaves out No Local subscriptions, and may be empty
}

// match is who may hear a topic. It is valid until the next lookup.
type match struct {
	recipients   []recipient
	groups       []*subscriberSet
	generation   uint64
	longTagBytes int
}

func (m *match) bytes() int { return (cap(m.recipients)+cap(m.groups))*recipientBytes + m.longTagBytes }

// subscriptionIndex finds the subscribers of a topic, and remembers them until
// a subscription or a permission changes. Its methods need the broker's lock, except matchAhead.
type subscriptionIndex struct {
	// mu guards the cache and the walks. What a walk reads changes under both it and the broker's lock:
	// the filters and their members, the generation, and a subscriber's permissions and ended.
	mu sync.Mutex
	// wanted is set while the holder of the broker's lock waits for mu, so that it waits for one walk at most.
	wanted atomic.Bool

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

func (x *subscriptionIndex) lock() {
	if !x.mu.TryLock() {
		x.wanted.Store(true)
		x.mu.Lock()
		x.wanted.Store(false)
	}
}

func (x *subscriptionIndex) invalidate() {
	x.lock()
	defer x.mu.Unlock()
	x.generation++
}

func (x *subscriptionIndex) add(sub *subscription) {
	x.lock()
	defer x.mu.Unlock()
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
	x.generation++
}

func (x *subscriptionIndex) remove(sub *subscription) {
	x.lock()
	defer x.mu.Unlock()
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
	if a.members = a.members[:last]; last < cap(a.members)/4 {
		a.members = slices.Clone(a.members)
	}
	if last == 0 && group != "" {
		entry.groups = memory.Delete(entry.groups, group, &entry.mostGroups)
	}
	if len(entry.ordinary.members) == 0 && len(entry.groups) == 0 {
		x.filters.Delete(filter)
	}
	x.count--
	x.generation++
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
	x.lock()
	defer x.mu.Unlock()
	found := x.cached(topic)
	if found == nil {
		found = &x.uncached
		x.walk(topic, found)
	}
	return found
}

// nobody is the match of every topic while there are no subscriptions.
var nobody match

// matchAhead is match without the broker's lock. It returns nil rather than wait, or take much memory.
// The result may be read only under that lock, and only if the generation is still the same.
func (x *subscriptionIndex) matchAhead(topic string) (found *match, generation uint64) {
	const mostUncached = 2
	if x.wanted.Load() || !x.mu.TryLock() {
		return nil, 0
	}
	defer x.mu.Unlock()
	if found = x.cached(topic); found == nil {
		found = new(match)
		if x.walk(topic, found); len(found.recipients)+len(found.groups) > mostUncached || found.longTagBytes > 0 {
			return nil, 0
		}
	}
	return found, x.generation
}

// cached returns nil if the cache has no room for the topic. It needs mu.
func (x *subscriptionIndex) cached(topic string) *match {
	found := x.cache[topic]
	switch {
	case found != nil && found.generation == x.generation:
		return found
	case x.count == 0:
		return &nobody
	case x.cacheBytes >= x.cacheLimitBytes:
		return nil
	case found == nil:
		if x.cache == nil {
			x.cache = map[string]*match{}
		}
		found = &match{}
		x.cache[strings.Clone(topic)] = found
		x.cacheBytes += cacheEntryBytes + len(topic)
	}
	before := found.bytes()
	x.walk(topic, found)
	x.cacheBytes += found.bytes() - before
	return found
}

// trimCache lets a full cache follow the traffic, and a stale one let go of ended sessions.
func (x *subscriptionIndex) trimCache(budget *memory.Budget) {
	x.lock()
	defer x.mu.Unlock()
	x.cacheLimitBytes = int(min(maxCacheBytes, budget.Limit()/32))
	budget.Add(memory.Caches, int64(x.cacheBytes-x.chargedBytes))
	if x.chargedBytes = x.cacheBytes; x.cacheBytes >= x.cacheLimitBytes || x.trimmedAt != x.generation {
		x.cache, x.cacheBytes, x.uncached, x.trimmedAt = nil, 0, match{}, x.generation
	}
}

func (x *subscriptionIndex) walk(topic string, into *match) {
	x.walks++
	*into = match{recipients: into.recipients[:0], groups: into.groups[:0], generation: x.generation}
	var overlapping []*subscription
	x.filters.Match(topic, func(entry *filterEntry) bool {
		for _, sub := range entry.ordinary.members {
			if sub.hears(topic) && !into.include(sub, x.walks) {
				overlapping = append(overlapping, sub)
			}
		}
		for _, group := range entry.groups {
			if group.canRead(topic) {
				into.groups = append(into.groups, group)
			}
		}
		return true
	})
	if len(overlapping) > 0 {
		into.includeOverlapping(overlapping)
	}
}

// include reports false once the session's tag is too long to copy for each further subscription.
func (m *match) include(sub *subscription, walk uint64) bool {
	const longTagBytes = 16
	s := sub.session
	if s.lastWalk != walk {
		s.lastWalk, s.recipientAt = walk, len(m.recipients)
		m.recipients = append(m.recipients, recipient{session: s})
	}
	r := &m.recipients[s.recipientAt]
	if len(r.tag) > longTagBytes {
		return false
	}
	r.tag = r.tag.merge(sub.tag)
	if !sub.NoLocal {
		r.ownTag = r.ownTag.merge(sub.tag)
	}
	return true
}

// includeOverlapping takes those that include has left.
func (m *match) includeOverlapping(subs []*subscription) {
	tags, ownTags := map[int][]byte{}, map[int][]byte{}
	for _, sub := range subs {
		at := sub.session.recipientAt
		if tags[at] = sub.tag.mergeInto(tags[at]); !sub.NoLocal {
			ownTags[at] = sub.tag.mergeInto(ownTags[at])
		}
	}
	for at, more := range tags {
		r := &m.recipients[at]
		if r.tag = r.tag.merge(tag(more)); ownTags[at] != nil {
			r.ownTag = r.ownTag.merge(tag(ownTags[at]))
		}
		m.longTagBytes += len(r.tag) + len(r.ownTag)
	}
}
