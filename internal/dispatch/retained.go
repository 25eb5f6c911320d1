package dispatch

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"holdfast/durability"
	"holdfast/internal/config"
	"holdfast/router"
)

// Retained values that were there before a route reach it in two ways. A session fetches
// its upstream's with a SUBSCRIBE that asks for them, and syncStored sends the local
// broker's. A mark says that this has been done, so that no reconnect does it again.
const (
	// fetchedPrefix comes before a filter. The value names the broker session, or is empty if the fetch is only assumed.
	fetchedPrefix = "fetched/"
	// syncedPrefix comes before the name of a route with sync_retained. The value is its syncMark.
	syncedPrefix = "synced/"
	leaseKey     = "lease_token"
)

// syncMark is empty unless the route sends stored values. It changes with all that decides
// which they are and where they go, since that makes the route a new one.
func syncMark(c *config.Config, r config.Route) string {
	// Some $SYS values never change, so a route that a reload adds would never get them.
	if !r.SyncRetained && (r.From != router.Local || !strings.HasPrefix(r.Filter, "$SYS/")) {
		return ""
	}
	to, _ := c.Session(r.To)
	parts := append([]string{r.To, to.URL, to.ClientID, r.Filter, r.StripPrefix, r.AddPrefix, r.Topic}, r.Router().Exclude.Filters()...)
	return strconv.FormatUint(xxhash.Sum64String(strings.Join(parts, "\x00")), 16)
}

func (s *Source) isSynced(r *route) bool {
	return r.syncMark == "" || s.attributes[syncedPrefix+r.Name] == r.syncMark
}

// Unfetched reports whether the upstream's retained values are wanted for the routes of one filter.
func (s *Source) Unfetched(routes []router.Route) bool {
	tx := s.dispatcher.log.Begin()
	defer tx.Commit()
	return slices.ContainsFunc(routes, func(r router.Route) bool {
		_, fetched := s.attributes[fetchedPrefix+r.Filter]
		return !fetched || !s.isSynced(s.dispatcher.table.resolve(tx, &r))
	})
}

// Fetched notes that the routes have had the retained values of the broker session with the given key.
func (s *Source) Fetched(routes []router.Route, identity string) durability.Position {
	tx := s.dispatcher.log.Begin()
	for i := range routes {
		s.put(tx, fetchedPrefix+routes[i].Filter, identity)
		if r := s.dispatcher.table.resolve(tx, &routes[i]); r.syncMark != "" {
			s.put(tx, syncedPrefix+r.Name, r.syncMark)
		}
	}
	return tx.Commit()
}

// Seeded notes that an operator has attested a filter. Another program subscribed
// to it, so only a fetch from that very session counts.
func (s *Source) Seeded(filter, identity string) {
	tx := s.dispatcher.log.Begin()
	defer tx.Commit()
	if s.attributes[fetchedPrefix+filter] != identity {
		s.delete(tx, fetchedPrefix+filter)
	}
}

// OnUnfetched sets what to call when Unfetched may have become true during a connection. It must not block.
func (s *Source) OnUnfetched(notify func()) {
	tx := s.dispatcher.log.Begin()
	defer tx.Commit()
	s.onUnfetched = notify
}

// missedTerms reports whether another process has held the lease since this log's last connection.
func (s *Source) missedTerms(tx *durability.Tx, token uint64) bool {
	if token == 0 {
		return false
	}
	last, err := strconv.ParseUint(s.attributes[leaseKey], 10, 64)
	s.put(tx, leaseKey, strconv.FormatUint(token, 10))
	return err == nil && token > last+1
}

// assumeFetched is for a log from a Holdfast that kept no marks, and got the values when it first subscribed.
func (d *Dispatcher) assumeFetched(tx *durability.Tx, c *config.Config) {
	for _, r := range c.Routes {
		if r.From != router.Local {
			d.source(tx, r.From).put(tx, fetchedPrefix+r.Filter, "")
		}
	}
}

func (d *Dispatcher) forgetFetched(tx *durability.Tx, c *config.Config, forget func(config.Route) bool) {
	for _, r := range c.Routes {
		if s := d.sources[r.From]; s != nil && forget(r) {
			s.delete(tx, fetchedPrefix+r.Filter)
		}
	}
}

// forgetSynced makes the routes to a session send their values again, and returns whom to tell.
func (d *Dispatcher) forgetSynced(tx *durability.Tx, session string) (notify []func()) {
	for _, r := range d.table.routes {
		if r.To != session || r.syncMark == "" {
			continue
		}
		s := d.source(tx, r.From)
		if s.delete(tx, syncedPrefix+r.Name); s.onUnfetched != nil {
			notify = append(notify, s.onUnfetched)
		}
	}
	return notify
}

// pruneMarks forgets the filters and routes that the config no longer has, so that they are new if they return.
func (d *Dispatcher) pruneMarks(tx *durability.Tx) {
	filters := map[[2]string]bool{}
	for _, r := range d.table.routes {
		filters[[2]string{r.From, r.Filter}] = true
	}
	for name, s := range d.sources {
		if _, configured := d.table.destinations[name]; !configured && name != router.Local {
			continue
		}
		s.deleteAll(tx, fetchedPrefix, func(filter string) bool { return filters[[2]string{name, filter}] })
		s.deleteAll(tx, syncedPrefix, func(route string) bool {
			r := d.table.byName[route]
			return r != nil && r.From == name && r.syncMark != ""
		})
	}
}

// syncStored gives the local broker's retained values to each route that is owed them.
// What finds no room is tried again by the next call. Call it outside a Tx.
func (d *Dispatcher) syncStored() {
	d.syncing.Lock()
	defer d.syncing.Unlock()
	for _, r := range d.currentTable().routes {
		if d.broker == nil || r.From != router.Local || r.syncMark == "" || r.lane == nil {
			continue
		}
		if err := d.syncRoute(r); err != nil {
			d.syncLog.Do(func() { d.logger.Warn("sync_retained waits for room", "route", r.Name, "error", err) })
		}
	}
}

// syncRoute reads each value just before it keeps it, so that it never replaces a newer one.
func (d *Dispatcher) syncRoute(r *route) error {
	b := d.broker.Begin()
	local := d.source(b.Tx(), router.Local)
	synced := local.isSynced(r)
	var topics []string
	if !synced && strings.HasPrefix(r.Filter, "$") { // the broker's own values are not in the log
		b.Retained(r.Filter, func(m *router.Message) { topics = append(topics, m.Topic) })
	}
	if b.Commit(); synced {
		return nil
	}
	for m := range d.log.RetainedSnapshot().All(r.Filter) {
		topics = append(topics, m.Topic)
	}
	slices.Sort(topics)
	topics = slices.DeleteFunc(slices.Compact(topics), r.Exclude.Match)

	b = d.broker.Begin()
	defer b.Commit()
	for i, topic := range topics {
		if b.YieldIfDue(); d.table.byName[r.Name] != r {
			return nil // a reload has come, which syncs for itself
		}
		if value, found := storedValue(b, topic); found {
			value.Retain = true
			if err := r.lane.Defer(b.Tx(), &value, r.target, true); err != nil {
				return fmt.Errorf("%d values are left: %w", len(topics)-i, err)
			}
		}
	}
	local.put(b.Tx(), syncedPrefix+r.Name, r.syncMark)
	return nil
}

// keepRetained follows a retained message's forms, so that each destination ends with it.
// Its room in the log is not reserved: a value that finds none is passed on from memory.
func keepRetained(tx *durability.Tx, p *plan) {
	for i := range p.forms {
		f := &p.forms[i]
		for j, r := range f.queued {
			r.lane.NoteRetained(tx, &f.message, r.target, f.indexes[j], f.comesIn)
		}
		for _, r := range f.deferred {
			r.counts.messages.Add(1)
			if r.lane.Defer(tx, &f.message, r.target, false) != nil {
				r.lane.Forward(&f.message, r.target)
			}
		}
		for _, r := range f.overflowed {
			_ = r.lane.Defer(tx, &f.message, r.target, true) // it is counted as dropped
		}
	}
}

// isOutdated is for an upstream's retained value on a topic that goes both ways. If ours is still on its
// way there, it will replace that value, and the two sides would end with each other's.
func (p *planner) isOutdated(topic string, back []*route) bool {
	return p.source == fromUpstream && p.message.Retain &&
		slices.ContainsFunc(back, func(r *route) bool { return r.To == p.session && r.lane != nil && r.lane.Owes(topic) })
}
