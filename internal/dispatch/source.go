package dispatch

import (
	"fmt"
	"maps"
	"net/url"
	"strconv"
	"strings"

	"holdfast/durability"
	"holdfast/internal/api/clock"
	"holdfast/internal/config"
	"holdfast/router"
)

// What the log remembers of each source of routes is in the attributes of an empty
// queue, upstream/NAME. The queue upstream has what holds for all of them. Every
// value is text; docs/log-format.md lists them.
const (
	sourcesQueue   = "upstream"
	sourcesVersion = "1"

	versionKey    = "version"
	generationKey = "generation"
	sinceKey      = "since"
)

// Source is what the log remembers of a session, or of router.Local, as the source
// of routes. The log's lock guards its fields, and its exported methods take that lock.
type Source struct {
	dispatcher *Dispatcher
	name       string
	queue      *durability.Queue
	// attributes mirror the queue's, apart from the packet IDs.
	attributes map[string]string
	received   receivedIDs
	// onUnfetched is called when values that were fetched are wanted again.
	onUnfetched func()
}

func (s *Source) put(tx *durability.Tx, key, value string) {
	s.attributes[key] = value
	tx.Put(s.queue, key, []byte(value))
}

func (s *Source) delete(tx *durability.Tx, key string) {
	delete(s.attributes, key)
	tx.Delete(s.queue, key)
}

// deleteAll removes the attributes under a prefix, except those that keep asks for. Keep may be nil.
func (s *Source) deleteAll(tx *durability.Tx, prefix string, keep func(name string) bool) {
	for key := range s.attributes {
		if name, ok := strings.CutPrefix(key, prefix); ok && (keep == nil || !keep(name)) {
			s.delete(tx, key)
		}
	}
}

// Source returns a session's state. Call it outside a Tx.
func (d *Dispatcher) Source(session string) *Source {
	tx := d.log.Begin()
	defer tx.Commit()
	return d.source(tx, session)
}

func (d *Dispatcher) source(tx *durability.Tx, name string) *Source {
	if s := d.sources[name]; s != nil {
		return s
	}
	s := &Source{
		dispatcher: d, name: name, attributes: map[string]string{},
		queue: tx.CreateQueue(sourcesQueue+"/"+url.PathEscape(name), durability.KeepAttributes),
	}
	for key, value := range tx.Attributes(s.queue) {
		if !s.received.load(key, value) {
			s.attributes[key] = string(value)
		}
	}
	d.sources[name] = s
	return s
}

// CheckLog refuses a log in which a newer Holdfast has kept the state of its sources. It changes nothing.
func CheckLog(log *durability.Log) error {
	queues := log.Queues(sourcesQueue)
	if len(queues) == 0 || queues[0].Name() != sourcesQueue {
		return nil
	}
	tx := log.Begin()
	defer tx.Commit()
	if version := string(maps.Collect(tx.Attributes(queues[0]))[versionKey]); version != "" && version != sourcesVersion {
		return fmt.Errorf("the log has the sessions' state in format %s, and this Holdfast reads only %s: run the newer Holdfast that wrote it", version, sourcesVersion)
	}
	return nil
}

// openSources must come before the dead letters are opened, whose queues show that the log has run routes before.
func (d *Dispatcher) openSources(c *config.Config) {
	hasRun, stored := len(d.log.Queues("dead/")) > 0, d.log.Queues(sourcesQueue+"/")
	tx := d.log.Begin()
	defer tx.Commit()
	for _, queue := range stored {
		if name, err := url.PathUnescape(strings.TrimPrefix(queue.Name(), sourcesQueue+"/")); err == nil {
			d.source(tx, name)
		}
	}
	root := tx.CreateQueue(sourcesQueue, durability.KeepAttributes)
	found := maps.Collect(tx.Attributes(root))
	if d.sinceUnixMs, _ = strconv.ParseInt(string(found[sinceKey]), 10, 64); found[versionKey] == nil {
		if tx.Put(root, versionKey, []byte(sourcesVersion)); hasRun {
			d.sinceUnixMs = clock.NowUnixMs()
			tx.Put(root, sinceKey, strconv.AppendInt(nil, d.sinceUnixMs, 10))
			d.assumeFetched(tx, c)
		}
	}
	if generation := tx.Generation(); generation != string(found[generationKey]) {
		tx.Put(root, generationKey, []byte(generation))
		for _, s := range d.sources {
			s.deleteAll(tx, fetchedPrefix, nil)
			s.abandonReceived(tx)
			s.put(tx, rewoundKey, "1")
		}
	}
	if c.Durability.Persist.Retained == config.PersistMemory {
		d.forgetFetched(tx, c, func(r config.Route) bool { return r.To == router.Local })
	}
}

// Connection is what a session has learnt by connecting.
type Connection struct {
	// SessionPresent is the CONNACK's. SessionLost means that it should have been set.
	SessionPresent, SessionLost bool
	// LeaseToken is that of the present term, or 0 for a session with no lease.
	LeaseToken uint64
}

// Connected must come before the connection's first delivery, and before its outbox is served.
// It says why exactly once has not held for the routes of the session, if so.
func (s *Source) Connected(c Connection) (doubt string) {
	d := s.dispatcher
	tx := d.log.Begin()
	doubt = s.resume(tx, c)
	if s.missedTerms(tx, c.LeaseToken) || !c.SessionPresent {
		s.deleteAll(tx, fetchedPrefix, nil)
	}
	var refetch []func()
	if c.SessionLost {
		refetch = d.forgetSynced(tx, s.name)
	}
	tx.Commit()
	for _, notify := range refetch {
		notify()
	}
	d.syncStored()
	return doubt
}
