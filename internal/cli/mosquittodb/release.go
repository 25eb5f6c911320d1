package mosquittodb

import (
	"holdfast/internal/mqtt/topictree"
)

// releaseIncoming publishes the QoS 2 messages that Mosquitto had acknowledged, and
// would have passed on only at their PUBREL. It returns how many there were.
func (db *database) releaseIncoming() (count int) {
	var index *subscriberIndex
	for _, publisher := range db.clients {
		for _, d := range publisher.incoming {
			if count++; index == nil {
				index = newSubscriberIndex(db.clients)
			}
			index.queue(publisher, d.message)
			if d.Retain {
				db.retained = append(db.retained, d.message)
			}
		}
	}
	return count
}

type subscriber struct {
	subscription
	client *client
}

type subscriberIndex struct {
	topictree.Filters[*[]subscriber]
}

func newSubscriberIndex(clients []*client) *subscriberIndex {
	index := &subscriberIndex{}
	for _, c := range clients {
		for _, s := range c.subscriptions {
			if others, ok := index.Get(s.Filter); ok {
				*others = append(*others, subscriber{s, c})
			} else {
				index.Set(s.Filter, &[]subscriber{{s, c}})
			}
		}
	}
	return index
}

// queue gives one copy to each client that subscribes above QoS 0.
func (index *subscriberIndex) queue(publisher *client, m *message) {
	best := map[*client]subscription{}
	index.Match(m.Topic, func(subscribers *[]subscriber) bool {
		for _, s := range *subscribers {
			if s.QoS > best[s.client].QoS && (!s.NoLocal || s.client != publisher) {
				best[s.client] = s.subscription
			}
		}
		return true
	})
	for c, s := range best {
		c.outgoing = append(c.outgoing, delivery{message: m, qos: s.QoS, state: stateQueued, retain: m.Retain && s.RetainAsPublished, subscriptionID: s.id})
	}
}
