package broker

import (
	"holdfast/durability"
	"holdfast/internal/mqtt"
	"holdfast/router"
)

// ImportedSession is an absent client's session from another broker. Its
// methods write it to a log that no Broker has opened yet.
type ImportedSession struct {
	ClientID, Username string
	// UserInDoubt lets an anonymous client resume it too, or any client if there is no Username. The first one keeps it.
	UserInDoubt   bool
	ExpirySeconds uint32
	LeftUnixMs    int64

	queue *durability.Queue
}

// ImportedDelivery says how a queued message goes to the client.
type ImportedDelivery struct {
	// QoS is 1 or 2, and at most the message's own.
	QoS            byte
	KeepRetain     bool
	SubscriptionID uint32
}

// ImportedExchange is a QoS 2 delivery whose packet ID the client may hold.
type ImportedExchange struct {
	ImportedDelivery
	Message  router.Message
	PacketID uint16
	// Released is set once the client has answered with PUBREC.
	Released bool
}

// Create stores the session, with the exchanges at the head of its queue. They keep
// their packet IDs as long as those rise, so that the client sees each message once.
func (s *ImportedSession) Create(tx *durability.Tx, exchanges []ImportedExchange) error {
	// An ID follows from the entry's index. Skipping indexes costs no space while the messages are in memory.
	s.queue = tx.CreateQueue(queuePrefix+s.ClientID, durability.KeepAttributes)
	for _, e := range exchanges {
		skip := (uint64(e.PacketID) + packetIDs - uint64(packetID(s.queue.NextIndex()))) % packetIDs
		if s.queue.NextIndex()+skip > 2*packetIDs {
			skip = 0
		}
		for range skip {
			if err := tx.Append(&router.Message{}, []durability.Target{s.Target(e.ImportedDelivery)}, false); err != nil {
				return err
			}
			tx.Remove(s.queue, s.queue.NextIndex()-1)
		}
		if index := s.queue.NextIndex(); e.Released && packetID(index) == e.PacketID {
			tx.Put(s.queue, releasedKey(index), markValue)
		}
		if err := tx.Append(&e.Message, []durability.Target{s.Target(e.ImportedDelivery)}, false); err != nil {
			return err
		}
	}
	tx.SetKeep(s.queue, durability.KeepAll)
	record := sessionRecord{
		clientID: s.ClientID, username: s.Username, unclaimed: s.UserInDoubt, expirySeconds: s.ExpirySeconds, leftUnixMs: s.LeftUnixMs,
	}
	tx.Put(s.queue, sessionKey, record.encode())
	return nil
}

// Subscribe stores a subscription, with its Subscription Identifier or 0.
func (s *ImportedSession) Subscribe(tx *durability.Tx, options mqtt.Subscription, id uint32) {
	tx.Put(s.queue, subscriptionPrefix+options.Filter, encodeSubscription(newSubscription(options, id)))
}

// Received stores that the client's QoS 2 publish has been taken and awaits PUBREL.
func (s *ImportedSession) Received(tx *durability.Tx, id uint16, m *router.Message) {
	tx.Put(s.queue, receivedKey(id), encodeReceipt(receipt{checksum: contentChecksum(&mqtt.Publish{Topic: m.Topic, Payload: m.Payload})}))
}

// Target returns where to append a message for the client.
func (s *ImportedSession) Target(d ImportedDelivery) durability.Target {
	t := newTag(mqtt.Subscription{QoS: d.QoS, RetainAsPublished: d.KeepRetain}, d.SubscriptionID)
	return durability.Target{Queue: s.queue, Tag: string(t)}
}
