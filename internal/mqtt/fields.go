package mqtt

import (
	"encoding/binary"
	"slices"
	"strings"
	"unicode/utf8"
	"unsafe"
)

// fields reads the body of a frame. After the first error every read returns
// zero, so a decoder reads straight through and checks once, at the end.
type fields struct {
	Decoder
	packet Type
	rest   []byte
	err    *Error
}

func (d Decoder) open(frame Frame) (f fields) {
	f.open(d, &frame)
	return f
}

// open is for zero fields.
func (f *fields) open(d Decoder, frame *Frame) {
	f.Decoder, f.packet, f.rest = d, frame.Type, frame.Body
	f.checkHeaderFlags(frame)
	if d.Version == V5 && frame.Size > packetSize(len(frame.Body)) {
		f.malformed("MQTT-1.5.5-1", "has a padded length")
	}
}

// checkHeaderFlags skips MQTT 3.1, which reserves no flags, and marks a resent PUBREL or SUBSCRIBE as a duplicate.
func (f *fields) checkHeaderFlags(frame *Frame) {
	if frame.Type != PUBLISH && frame.Flags != frame.Type.flags() && f.Version != V31 {
		f.malformed("MQTT-2.1.3-1", "has reserved flags set")
	}
}

func (f *fields) fail(reason Reason, clause, detail string) {
	if f.err == nil {
		f.err = &Error{Reason: reason, Clause: clause, Detail: f.packet.String() + " " + detail}
	}
	f.rest = nil
}

func (f *fields) malformed(clause, detail string) { f.fail(MalformedPacket, clause, detail) }
func (f *fields) illegal(clause, detail string)   { f.fail(ProtocolError, clause, detail) }

func (f *fields) more() bool { return len(f.rest) > 0 }

func (f *fields) finish() error {
	if f.more() {
		f.malformed("", "has bytes after its last field")
	}
	if f.err != nil {
		return f.err
	}
	return nil
}

func (f *fields) take(count int) []byte {
	if count > len(f.rest) {
		f.malformed("", "is cut short")
		return nil
	}
	taken := f.rest[:count:count]
	f.rest = f.rest[count:]
	return taken
}

func (f *fields) byte() byte {
	if b := f.take(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

func (f *fields) uint16() uint16 {
	if b := f.take(2); len(b) == 2 {
		return binary.BigEndian.Uint16(b)
	}
	return 0
}

func (f *fields) uint32() uint32 {
	if b := f.take(4); len(b) == 4 {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

func (f *fields) varint() uint32 {
	value, width := readVarint(f.rest)
	if width <= 0 || width != varintSize(value) {
		f.malformed("MQTT-1.5.5-1", "has a bad variable byte integer")
		return 0
	}
	f.rest = f.rest[width:]
	return uint32(value)
}

func (f *fields) packetID() uint16 {
	id := f.uint16()
	if id == 0 {
		f.illegal("MQTT-2.2.1-3", "has packet identifier 0")
	}
	return id
}

func (f *fields) reason() Reason {
	reason := Reason(f.byte())
	if !f.FromServer && !reason.validIn(f.packet) {
		f.illegal("", "has a reason code that it cannot carry")
	}
	return reason
}

func (f *fields) binary() []byte { return f.take(int(f.uint16())) }

// text reads a UTF-8 string, in place.
func (f *fields) text() string {
	s := f.rawString()
	f.checkUTF8(s)
	f.checkNoNUL(s)
	return s
}

// name reads a topic, a filter or a client ID, in place.
func (f *fields) name() string {
	s := f.rawString()
	if f.AllowInvalidUTF8 {
		f.checkNoNUL(s)
	} else if !IsPortableName(s) {
		f.checkUTF8(s) // these two name the clause, where one is broken
		f.checkNoNUL(s)
		f.malformed("", "has a control character or non-character in a topic, filter or client ID; remove it, or set broker.utf8_validation: false")
	}
	return s
}

func (f *fields) rawString() string {
	b := f.binary()
	return unsafe.String(unsafe.SliceData(b), len(b))
}

func (f *fields) checkUTF8(s string) {
	if !utf8.ValidString(s) {
		f.malformed("MQTT-1.5.4-1", "has a string that is not UTF-8")
	}
}

func (f *fields) checkNoNUL(s string) {
	if strings.IndexByte(s, 0) >= 0 {
		f.malformed("MQTT-1.5.4-2", "has a string with a NUL character")
	}
}

func hasWildcard(topic string) bool {
	return strings.IndexByte(topic, '+') >= 0 || strings.IndexByte(topic, '#') >= 0
}

// readVarint returns width 0 if b ends too soon, and -1 after four bytes with no end.
func readVarint(b []byte) (value, width int) {
	for i, digit := range b {
		value |= int(digit&0x7F) << (7 * i)
		if digit < 0x80 {
			return value, i + 1
		}
		if i == 3 {
			return 0, -1
		}
	}
	return 0, 0
}

func varintSize(value int) int {
	switch {
	case value < 1<<7:
		return 1
	case value < 1<<14:
		return 2
	case value < 1<<21:
		return 3
	}
	return 4
}

func packetSize(bodyBytes int) int { return 1 + varintSize(bodyBytes) + bodyBytes }

func appendVarint(b []byte, value int) []byte { return binary.AppendUvarint(b, uint64(value)) }

func appendUint16(b []byte, value uint16) []byte { return binary.BigEndian.AppendUint16(b, value) }

func appendField[T string | []byte](b []byte, field T) []byte {
	return append(appendUint16(b, uint16(len(field))), field...)
}

// prefixLength puts the length of b[start:] in front of it.
func prefixLength(b []byte, start int) []byte {
	var digits [binary.MaxVarintLen32]byte
	return slices.Insert(b, start, appendVarint(digits[:0], len(b)-start)...)
}

// beginPacket appends the first byte; prefixLength(b, body) ends the packet.
func beginPacket(b []byte, t Type) (_ []byte, body int) {
	return append(b, byte(t)<<4|t.flags()), len(b) + 1
}

func bit(set bool, mask byte) byte {
	if set {
		return mask
	}
	return 0
}
