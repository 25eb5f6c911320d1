package mosquittodb

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"holdfast/durability"
	"holdfast/internal/cli"
	"holdfast/internal/config"
	"holdfast/outbox"
	"holdfast/router"
)

// localPrefix and its remote client ID make the ID under which Mosquitto queues for a bridge, unless local_clientid says otherwise.
const localPrefix = "local."

// writeBridges queues what the bridges had not sent, and returns the other clients.
func (im *importer) writeBridges() (locals []*client, err error) {
	sessionOf := map[string]string{}
	for _, s := range im.cfg.Sessions {
		id := cmp.Or(s.MosquittoLocalClientID, localPrefix+s.ClientID)
		if other, taken := sessionOf[id]; taken && s.ClientID != "" {
			return nil, cli.Usage(fmt.Errorf("sessions %s and %s would both take the queue of %q; "+
				"set mosquitto_local_clientid to the local_clientid of each one's bridge", other, s.Name, id))
		}
		sessionOf[id] = s.Name
	}
	letters := outbox.OpenDeadLetters(im.log, nil)
	letters.SetBudgets(outbox.Budgets{MaxBytes: im.cfg.DeadLetters.MaxBytes})
	for _, c := range im.db.clients {
		session, configured := sessionOf[c.id]
		if delete(sessionOf, c.id); !configured && !c.looksLikeBridge() {
			locals = append(locals, c)
		} else if err := im.writeBridge(c, session, letters); errors.Is(err, outbox.ErrDeadLettersFull) {
			return nil, fmt.Errorf("no route takes the messages of the bridge %q, and they exceed dead_letters.max_bytes; add its session and routes", c.id)
		} else if err != nil {
			return nil, err
		}
	}
	for _, s := range im.cfg.Sessions {
		id := cmp.Or(s.MosquittoLocalClientID, localPrefix+s.ClientID)
		if _, unused := sessionOf[id]; unused && s.Mode != config.Ephemeral && len(im.routesTo(s.Name)) > 0 {
			im.report.note("The file has no bridge %q, so session %s starts with an empty outbox. If its bridge had another client ID or a "+
				"local_clientid, correct client_id or set mosquitto_local_clientid, empty the data folder and import again.", id, s.Name)
		}
	}
	return locals, nil
}

// looksLikeBridge tells one of Mosquitto's own bridges from a client. A bridge of another broker is a client.
func (c *client) looksLikeBridge() bool {
	plain := slices.ContainsFunc(c.subscriptions, func(s subscription) bool { return !s.NoLocal || !s.RetainAsPublished })
	return !plain && (strings.HasPrefix(c.id, localPrefix) || c.expirySeconds == 0 && len(c.subscriptions) > 0)
}

func (im *importer) routesTo(session string) []router.Route {
	return slices.DeleteFunc(im.cfg.RoutesFrom(router.Local), func(r router.Route) bool { return r.To != session })
}

// writeBridge parks what no route to the session takes. For a bridge with no session that is everything.
func (im *importer) writeBridge(c *client, session string, letters *outbox.DeadLetters) error {
	routes, done := im.routesTo(session), map[*message]bool{}
	box := outbox.Open(outbox.Options{Log: im.log, Session: session, DeadLetters: letters})
	result := Bridge{ClientID: c.id, Session: session}
	for _, d := range c.outgoing {
		if done[d.message] { // overlapping lines, or a retained value that each connection queued again
			continue
		} else if done[d.message] = true; d.Expired(im.nowUnixMs) {
			im.report.leaveOut(leftExpired, 1)
			continue
		}
		m := d.Message
		m.QoS, m.Retain = max(d.qos, 1), d.retain
		at := slices.IndexFunc(routes, func(r router.Route) bool { return router.Match(r.Filter, m.Topic) && !r.Exclude.Match(m.Topic) })
		err := im.commit(func(tx *durability.Tx) error {
			if at < 0 {
				result.Parked++
				return letters.Park(tx, &outbox.Letter{
					Reason: outbox.ReasonNoDestination, Detail: "queued for Mosquitto's bridge " + c.id, Route: router.Route{From: router.Local}, Message: m,
				})
			}
			result.Queued++
			m.QoS = max(routes[at].DeliveryQoS(m.QoS), 1)
			return tx.Append(&m, []durability.Target{box.Lane(tx, routes[at].Name).Target(routes[at])}, false)
		})
		if err != nil {
			return err
		}
	}
	if result.Parked > 0 {
		im.report.note("The config has no route for %s of the bridge %q. Add its session and routes, and then run `holdfast dlq redrive --reason %s`.",
			cli.Count(result.Parked, "message", "messages"), c.id, outbox.ReasonNoDestination)
	}
	im.report.Bridges = append(im.report.Bridges, result)
	return nil
}
