package broker

import (
	"maps"
	"strconv"
	"strings"

	"holdfast/durability"
)

// In a new Generation, as after a restore, the log is behind its clients, and either side
// may hold a QoS 2 packet ID that the other uses again. It would take the new message for a
// repeat. So we drop the IDs that we hold, and release each of the client's before its next use.
//
// An empty queue has the generation for which that was begun, and each session's staleBefore, as text.
const (
	rewindQueue   = "broker-rewind"
	generationKey = "generation"
	stalePrefix   = "stale/"
)

// noticeRewind comes before the recovered sessions are put to use.
func noticeRewind(tx *durability.Tx, sessions []*session) {
	generation := tx.Generation()
	if generation == "" {
		return
	}
	queue := tx.CreateQueue(rewindQueue, durability.KeepAttributes)
	stored := maps.Collect(tx.Attributes(queue))
	rewound := string(stored[generationKey]) != generation
	if rewound {
		tx.Put(queue, generationKey, []byte(generation))
	}
	for _, s := range sessions {
		key := stalePrefix + s.queue.Name()
		if rewound {
			for packetID := range s.received {
				tx.Delete(s.queue, receivedKey(packetID))
			}
			s.received, s.staleBefore = nil, s.queue.NextIndex()+packetIDs
			tx.Put(queue, key, strconv.AppendUint(nil, s.staleBefore, 10))
		} else {
			s.staleBefore, _ = strconv.ParseUint(string(stored[key]), 10, 64) // 0 for a later session
		}
		delete(stored, key)
	}
	for key := range stored {
		if strings.HasPrefix(key, stalePrefix) { // its session has ended
			tx.Delete(queue, key)
		}
	}
}

// releaseStale goes ahead of the entries' PUBLISH packets. A resend gets none, since it would then arrive twice.
func (sn *sender) releaseStale(entries []durability.Entry) {
	c := sn.conn
	for i := 0; i < len(entries) && entries[i].Index < c.session.staleBefore && !c.closing; i++ {
		if e := &entries[i]; !e.Resent && tag(e.Tag).qosFor(&e.Message) == 2 {
			c.writer.appendPubrel(e.Index)
		}
	}
}
