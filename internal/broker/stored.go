package broker

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"

	"holdfast/internal/mqtt"
)

// A session is stored as the attributes of its queue. Every value starts with
// storedVersion. Numbers are uvarints, and a text is its length and its bytes.
//
//	session         flags (1 owned, 2 ended, 4 certified, 8 unclaimed), expiry seconds, left at (Unix ms; 0 while connected), client ID, user name
//	will            flags (1 retain, 2 has expiry), QoS, delay seconds, expiry seconds, topic, properties, payload
//	sub/FILTER      flags (1 No Local, 2 Retain As Published), QoS, Subscription Identifier
//	received/ID     CRC-32 of topic and payload: the client's QoS 2 publish awaits PUBREL
//	released/INDEX  nothing more: the QoS 2 entry has had its PUBREC
//	feed/INDEX      end of its indexes, subscribed at (Unix ms), then each filter and its tag: retained values that are still owed
const (
	storedVersion = 1

	sessionKey         = "session"
	willKey            = "will"
	subscriptionPrefix = "sub/"
	receivedPrefix     = "received/"
	releasedPrefix     = "released/"
	feedPrefix         = "feed/"
)

var markValue = []byte{storedVersion}

func receivedKey(packetID uint16) string { return receivedPrefix + strconv.Itoa(int(packetID)) }
func releasedKey(index uint64) string    { return releasedPrefix + strconv.FormatUint(index, 10) }
func feedKey(from uint64) string         { return feedPrefix + strconv.FormatUint(from, 10) }

type sessionRecord struct {
	clientID      string
	username      string
	owned         bool // only this user may resume it
	certified     bool // it has been used with a certificate, so the name must be proved
	unclaimed     bool // see ImportedSession.UserInDoubt
	ended         bool
	expirySeconds uint32
	leftUnixMs    int64
}

func (r *sessionRecord) encode() []byte {
	value := newValue(r.owned, r.ended, r.certified, r.unclaimed).number(uint64(r.expirySeconds)).number(uint64(r.leftUnixMs))
	return value.text([]byte(r.clientID)).text([]byte(r.username))
}

func decodeSession(value []byte) (r sessionRecord, err error) {
	f := openValue(value)
	f.flags(&r.owned, &r.ended, &r.certified, &r.unclaimed)
	r.expirySeconds, r.leftUnixMs = uint32(f.number(neverExpires)), int64(f.number(never))
	r.clientID, r.username = string(f.text()), string(f.text())
	return r, f.finish()
}

func encodeWill(w *mqtt.Will) []byte {
	value := newValue(w.Retain, w.HasExpiry).number(uint64(w.QoS))
	value = value.number(uint64(w.DelaySeconds)).number(uint64(w.ExpirySeconds))
	return value.text([]byte(w.Topic)).text(w.Properties).text(w.Payload)
}

func decodeWill(value []byte) (*mqtt.Will, error) {
	f, w := openValue(value), &mqtt.Will{}
	f.flags(&w.Retain, &w.HasExpiry)
	w.QoS = byte(f.number(2))
	w.DelaySeconds, w.ExpirySeconds = uint32(f.number(neverExpires)), uint32(f.number(neverExpires))
	w.Topic, w.Properties, w.Payload = string(f.text()), f.text(), f.text()
	return w, f.finish()
}

func encodeSubscription(sub *subscription) []byte {
	return newValue(sub.NoLocal, sub.RetainAsPublished).number(uint64(sub.QoS)).number(uint64(sub.id))
}

func decodeSubscription(filter string, value []byte) (*subscription, error) {
	f, options := openValue(value), mqtt.Subscription{Filter: filter}
	f.flags(&options.NoLocal, &options.RetainAsPublished)
	options.QoS = byte(f.number(2))
	return newSubscription(options, uint32(f.number(mqtt.MaxSubscriptionID))), f.finish()
}

func encodeReceipt(r receipt) []byte { return valueWriter{storedVersion}.number(uint64(r.checksum)) }

func decodeReceipt(name string, value []byte) (uint16, receipt, error) {
	packetID, err := strconv.ParseUint(name, 10, 16)
	f := openValue(value)
	r := receipt{checksum: uint32(f.number(math.MaxUint32))}
	return uint16(packetID), r, errors.Join(err, f.finish())
}

func (f *retainedFeed) encode(clockOffsetMs int64) []byte {
	value := valueWriter{storedVersion}.number(f.before).number(uint64(f.subscribedUnixMs + clockOffsetMs))
	for _, filter := range f.filters {
		value = value.text([]byte(filter.filter)).text([]byte(filter.tag))
	}
	return value
}

func decodeFeed(name string, value []byte) (*retainedFeed, error) {
	from, err := strconv.ParseUint(name, 10, 63)
	f := openValue(value)
	before, subscribedUnixMs := f.number(math.MaxInt64), int64(f.number(never))
	var filters []feedFilter
	for f.err == nil && len(f.rest) > 0 {
		filter := feedFilter{string(f.text()), tag(f.text())}
		if filters = append(filters, filter); filter.tag == "" || from >= before {
			f.err = errBadValue
		}
	}
	return newRetainedFeed(filters, from, before, subscribedUnixMs), errors.Join(err, f.finish())
}

type valueWriter []byte

func newValue(flags ...bool) valueWriter {
	value := append(make(valueWriter, 0, 64), storedVersion, 0)
	for bit, set := range flags {
		if set {
			value[1] |= 1 << bit
		}
	}
	return value
}

func (v valueWriter) number(n uint64) valueWriter { return binary.AppendUvarint(v, n) }
func (v valueWriter) text(b []byte) valueWriter   { return append(v.number(uint64(len(b))), b...) }

var errBadValue = errors.New("it is not in the format that its version promises")

// valueReader yields zeros after its first error.
type valueReader struct {
	rest []byte
	err  error
}

func openValue(value []byte) *valueReader {
	switch {
	case len(value) == 0:
		return &valueReader{err: errBadValue}
	case value[0] != storedVersion:
		return &valueReader{err: fmt.Errorf(
			"it has format version %d and this Holdfast reads %d: run the newer Holdfast that wrote it", value[0], storedVersion)}
	}
	return &valueReader{rest: value[1:]}
}

func (f *valueReader) number(most uint64) uint64 {
	n, size := binary.Uvarint(f.rest)
	if f.err == nil && (size <= 0 || n > most) {
		f.err = errBadValue
	}
	if f.err != nil {
		return 0
	}
	f.rest = f.rest[size:]
	return n
}

func (f *valueReader) flags(into ...*bool) {
	bits := f.number(1<<len(into) - 1)
	for bit, flag := range into {
		*flag = bits&(1<<bit) != 0
	}
}

func (f *valueReader) text() []byte {
	size := f.number(mqtt.MaxPacketBytes)
	if size > uint64(len(f.rest)) {
		f.err = errBadValue
		return nil
	}
	text := append([]byte(nil), f.rest[:size]...)
	f.rest = f.rest[size:]
	return text
}

func (f *valueReader) finish() error {
	if f.err == nil && len(f.rest) > 0 {
		return errBadValue
	}
	return f.err
}
