package outbox

import (
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/durability"
)

// peerRecord says whose packet IDs the exchanges are. It is an attribute of a queue of its own.
type peerRecord struct {
	Version int `json:"version"`
	// Generation is the log's, when the record was written.
	Generation string `json:"generation,omitempty"`
	// Session names the broker and the client ID.
	Session string `json:"session,omitempty"`
	// Swept is set if that session holds no packet ID but those of the exchanges.
	Swept bool `json:"swept,omitempty"`
	// HasQoS2 is set once it has answered a packet of QoS 2.
	HasQoS2 bool `json:"has_qos2,omitempty"`
}

const (
	peerQueuePrefix = "outbox-peer/"
	peerKey         = "peer"
	peerVersion     = 1
)

func (o *Outbox) peerQueueName() string { return peerQueuePrefix + url.PathEscape(o.options.Session) }

// keepPeer starts to store the record, which a session without exactly-once routes does not need.
func (o *Outbox) keepPeer(tx *durability.Tx) {
	if o.peerQueue == nil {
		o.peerQueue = tx.CreateQueue(o.peerQueueName(), durability.KeepAttributes)
		o.setPeer(tx, o.peer)
	}
}

func (o *Outbox) setPeer(tx *durability.Tx, record peerRecord) {
	if record != o.peer {
		o.peer = record
	}
	if o.peerQueue != nil {
		encoded, _ := json.Marshal(record) // strings and numbers always encode
		tx.Put(o.peerQueue, peerKey, encoded)
	}
}

func (o *Outbox) changePeer(change func(*peerRecord)) {
	record := o.peer
	if change(&record); record != o.peer {
		tx := o.options.Log.Begin()
		defer tx.Commit()
		o.setPeer(tx, record)
	}
}

// recoverExchanges reads the state of exactly-once delivery from the log.
func (o *Outbox) recoverExchanges() (err error) {
	queues := o.options.Log.Queues(o.peerQueueName())
	tx := o.options.Log.Begin()
	generation := tx.Generation()
	o.peer = peerRecord{Version: peerVersion, Generation: generation}
	if len(queues) > 0 && queues[0].Name() == o.peerQueueName() {
		o.peerQueue = queues[0]
		for key, value := range tx.Attributes(o.peerQueue) {
			if o.peer = (peerRecord{}); key != peerKey || json.Unmarshal(value, &o.peer) != nil || o.peer.Version != peerVersion {
				err = errExchangesFormat
			}
		}
	}
	for _, lane := range o.Lanes() {
		err = errors.Join(err, lane.recoverExchanges(tx))
	}
	if tx.Commit(); err == nil && o.peer.Generation != generation {
		o.distrustLog(generation)
	}
	return err
}

func (l *Lane) recoverExchanges(tx *durability.Tx) (err error) {
	for key, value := range tx.Attributes(l.queue) {
		if topic, ok := strings.CutPrefix(key, newerRetainedPrefix); ok {
			var index uint64
			index, err = strconv.ParseUint(string(value), 10, 64)
			l.noteNewerRetained(topic, index)
		} else if key == exchangesKey {
			l.exchanges, err = decodeExchanges(value)
		}
		if err != nil {
			return errExchangesFormat
		}
	}
	return nil
}

// distrustLog is for a log that was put back in time. The broker may hold any
// packet ID, and any queued message may have been delivered since.
func (o *Outbox) distrustLog(generation string) {
	for _, lane := range o.Lanes() {
		head, _ := lane.head()
		if route, _ := decodeTag(head.Tag); route.ExactlyOnce || len(lane.exchanges) > 0 {
			o.options.Observe(lane.route, InDoubt, lane.Len())
			o.options.Logger.Warn("the log was put back to an earlier state, so its queued messages may arrive twice", "route", lane.route, "in_doubt", lane.Len())
		}
	}
	o.forgetPacketIDs(peerRecord{Version: peerVersion, Generation: generation, Session: o.peer.Session, HasQoS2: o.peer.HasQoS2}, exchangeReturned)
}

// forgetPacketIDs takes their IDs from the exchanges, in one commit with the new record.
func (o *Outbox) forgetPacketIDs(record peerRecord, state exchangeState) (forgotten int, position durability.Position) {
	tx := o.options.Log.Begin()
	o.setPeer(tx, record)
	for _, lane := range o.Lanes() {
		for _, x := range lane.exchanges {
			if x.holdsID() || state == exchangeReturned {
				x.state, x.packetID = state, 0
				forgotten++
			}
		}
		lane.saveExchanges(tx)
	}
	return forgotten, tx.Commit()
}

// closeExchanges is for a lane whose entries have all been abandoned. The broker may have those that had begun.
func (l *Lane) closeExchanges() {
	o, inDoubt := l.outbox, 0
	if !l.hasExchanges() {
		return
	}
	o.serving.Lock()
	defer o.serving.Unlock()
	tx := o.options.Log.Begin()
	defer tx.Commit()
	record := o.peer
	for _, x := range l.exchanges {
		if x.state != exchangeReturned {
			inDoubt++
		}
		record.Swept = record.Swept && !x.holdsID()
		x.state, x.packetID = exchangeClosed, 0
	}
	o.setPeer(tx, record)
	l.saveExchanges(tx)
	o.options.Observe(l.route, InDoubt, inDoubt)
}

// Connected tells the outbox which MQTT session, named by broker and client ID, a new
// connection has, and whether the broker still had it. Call it at once for every
// connection, served or not, and with an empty name before asking for a clean start.
// Exactly-once messages that were under way in another session are sent again, and are in doubt.
func (o *Outbox) Connected(session string, present bool) error {
	o.serving.Lock()
	defer o.serving.Unlock()
	record := o.peer
	if o.formatErr != nil || present && session == record.Session {
		return nil
	}
	record.Session, record.Swept, record.HasQoS2 = session, !present && session != "", record.HasQoS2 && session == record.Session
	forgotten, position := o.forgetPacketIDs(record, exchangeDoubted)
	if forgotten > 0 {
		o.options.Logger.Warn("the session ended with exactly-once messages under way; they are sent again, and may arrive twice", "in_doubt", forgotten)
	}
	return o.options.Log.Wait(position, durability.Synced)
}

// qos2Support is what has been learnt of a broker that does not say that it lacks QoS 2.
type qos2Support struct {
	// unanswered counts the connections that ended with QoS 2 unanswered, while none ever was.
	unanswered int
	// lacking says how it showed. QoS 2 is tried again on a connection after retryAt.
	lacking string
	retryAt time.Time
}

const (
	// unansweredToFallBack is fewer connections than would park a message for ending them.
	unansweredToFallBack = disconnectsBeforeProbe + failedProbesToPark - 1
	qos2RetryInterval    = time.Hour
)

// chooseQoS decides whether this connection carries QoS 2.
func (s *sender) chooseQoS() {
	cause := ""
	switch {
	case s.mqtt == nil || !s.mqtt.HasQoS2():
		cause = "the destination has no QoS 2"
	case s.started.Before(s.qos2Support.retryAt):
		cause = s.qos2Support.lacking
	}
	s.useQoS2 = cause == ""
	s.setFallbackCause(cause)
	holdsID := func(l *Lane) bool { return slices.ContainsFunc(l.exchanges, (*exchange).holdsID) }
	if record := s.peer; !s.useQoS2 && slices.ContainsFunc(s.Lanes(), holdsID) {
		record.Swept = false
		s.forgetPacketIDs(record, exchangeDoubted)
	}
}

// noteQoS2Unanswered is called when the broker stalls or hangs up. It reports whether QoS 2 is now taken to be the cause.
func (s *sender) noteQoS2Unanswered() bool {
	// A broker that can announce its limits is believed.
	if !s.useQoS2 || s.peer.HasQoS2 || s.mqtt.AnnouncesWindow() {
		return false
	}
	sweepIsStuck := s.sweep.unconfirmed > 0 && s.sweep.next <= sweepWindow
	if !sweepIsStuck && !slices.ContainsFunc(s.flights, func(f flight) bool { return !f.answered && f.exchange != nil }) {
		return false
	}
	if s.qos2Support.unanswered++; s.qos2Support.unanswered < unansweredToFallBack {
		return false
	}
	s.lacksQoS2("the broker has never answered QoS 2")
	return true
}

func (s *sender) lacksQoS2(cause string) {
	s.qos2Support = qos2Support{lacking: cause, retryAt: time.Now().Add(qos2RetryInterval)}
	s.setFallbackCause(cause)
}

func (o *Outbox) setFallbackCause(cause string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.fallbackCause = cause
}
