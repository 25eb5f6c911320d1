package router

import (
	"encoding/binary"
	"iter"
)

// Properties are the MQTT 5 properties that travel with a message: payload
// format, content type, response topic, correlation data and user properties.
// They stay in wire form, without the length prefix, so that passing a message
// on needs no decoding. No method changes its receiver.
type Properties []byte

const (
	payloadFormatID   = 0x01
	contentTypeID     = 0x03
	responseTopicID   = 0x08
	correlationDataID = 0x09
	userPropertyID    = 0x26
)

type property struct {
	id         byte
	key, value []byte
	encoded    []byte
}

// all stops at the first property that is cut short or does not travel.
func (p Properties) all(yield func(property) bool) {
	for len(p) > 0 {
		next, rest, ok := property{id: p[0]}, []byte(p[1:]), false
		switch next.id {
		case payloadFormatID:
			if ok = len(rest) > 0; ok {
				next.value, rest = rest[:1], rest[1:]
			}
		case contentTypeID, responseTopicID, correlationDataID:
			next.value, rest, ok = cutField(rest)
		case userPropertyID:
			if next.key, rest, ok = cutField(rest); ok {
				next.value, rest, ok = cutField(rest)
			}
		}
		next.encoded = p[:len(p)-len(rest)]
		if !ok || !yield(next) {
			return
		}
		p = rest
	}
}

func cutField(b []byte) (field, rest []byte, ok bool) {
	if len(b) < 2 {
		return nil, nil, false
	}
	end := 2 + int(binary.BigEndian.Uint16(b))
	if len(b) < end {
		return nil, nil, false
	}
	return b[2:end], b[end:], true
}

func appendField(b []byte, field string) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(field))), field...)
}

func (p Properties) value(id byte) []byte {
	for found := range p.all {
		if found.id == id {
			return found.value
		}
	}
	return nil
}

// ContentType returns the content type, or "".
func (p Properties) ContentType() string { return string(p.value(contentTypeID)) }

// ResponseTopic returns the response topic, or "".
func (p Properties) ResponseTopic() string { return string(p.value(responseTopicID)) }

// CorrelationData returns the correlation data, or nil.
func (p Properties) CorrelationData() []byte { return p.value(correlationDataID) }

// Users yields the user properties in order. A key may repeat.
func (p Properties) Users() iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for found := range p.all {
			if found.id == userPropertyID && !yield(string(found.key), string(found.value)) {
				return
			}
		}
	}
}

// User returns the first user property with the given key.
func (p Properties) User(key string) (value string, ok bool) {
	for found := range p.all {
		if found.id == userPropertyID && string(found.key) == key {
			return string(found.value), true
		}
	}
	return "", false
}

// WithUser returns a copy with one more user property. MQTT limits the key and
// the value to 65,535 bytes each.
func (p Properties) WithUser(key, value string) Properties {
	out := append(make([]byte, 0, len(p)+5+len(key)+len(value)), p...)
	return appendField(appendField(append(out, userPropertyID), key), value)
}

// WithoutUser returns the properties less every user property with the given key.
func (p Properties) WithoutUser(key string) Properties {
	if _, present := p.User(key); !present {
		return p
	}
	out := make(Properties, 0, len(p))
	for found := range p.all {
		if found.id != userPropertyID || string(found.key) != key {
			out = append(out, found.encoded...)
		}
	}
	return out
}
