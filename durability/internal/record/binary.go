package record

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"holdfast/router"
)

// ErrMalformed means that a record passed its checksum, yet cannot be decoded.
var ErrMalformed = errors.New("malformed record")

// Bits of a record's field mask that follow those of the numbers.
const (
	numberCount = 12
	hasName     = 1 << numberCount
	hasValue    = hasName << 1
	hasTags     = hasName << 2
)

const retainFlag = 4 // above the two bits of the QoS

func (n *Numbers) inOrder() [numberCount]*uint64 {
	return [...]*uint64{
		&n.Version, &n.Queue, &n.Index, &n.Count, &n.Begun, &n.Segment,
		&n.Offset, &n.Through, &n.Seq, &n.Keep, &n.ArrivedUnixMs, &n.ExpiresUnixMs,
	}
}

// Append adds a record to a batch, as a frame that still has to be sealed.
func Append(batch []byte, r *Record) []byte {
	start := len(batch)
	batch = append(batch, make([]byte, headBytes)...)
	switch r.Kind {
	case Message:
		batch = AppendBody(appendTargets(batch, r), &r.Message)
	case Retain:
		batch = AppendBody(batch, &r.Message)
	case Commit:
	default:
		batch = appendFields(batch, r)
	}
	binary.LittleEndian.PutUint32(batch[start:], uint32(len(batch)-start-headBytes))
	batch[start+kindAt] = byte(r.Kind)
	return batch
}

// AppendMark adds a record that has no content: a Commit or a Cut.
func AppendMark(batch []byte, kind Kind) []byte {
	return append(batch, 0, 0, 0, 0, byte(kind), 0, 0, 0, 0, 0, 0, 0)
}

func appendTargets(b []byte, r *Record) []byte {
	countAndFlag := uint64(len(r.Targets)) << 1
	if r.SetsRetained {
		countAndFlag |= 1
	}
	b = binary.AppendUvarint(binary.AppendUvarint(b, r.Seq), countAndFlag)
	for i := range r.Targets {
		t := &r.Targets[i]
		b = appendString(binary.AppendUvarint(binary.AppendUvarint(b, t.Queue), t.Index), t.Tag)
	}
	return b
}

func appendFields(b []byte, r *Record) []byte {
	maskAt, mask := len(b), uint16(0)
	b = append(b, 0, 0)
	for bit, number := range r.inOrder() {
		if *number != 0 {
			mask |= 1 << bit
			b = binary.AppendUvarint(b, *number)
		}
	}
	if r.Name != "" {
		mask |= hasName
		b = appendString(b, r.Name)
	}
	if len(r.Value) > 0 {
		mask |= hasValue
		b = appendString(b, view(r.Value))
	}
	if len(r.Tags) > 0 {
		mask |= hasTags
		b = binary.AppendUvarint(b, uint64(len(r.Tags)))
		for _, tag := range r.Tags {
			b = appendString(b, tag)
		}
	}
	binary.LittleEndian.PutUint16(b[maskAt:], mask)
	return b
}

func appendString(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// BodyOverheadBytes is the most that AppendBody adds to a message's Size.
const BodyOverheadBytes = 1 + 8 + binary.MaxVarintLen64 + 2*binary.MaxVarintLen32

// AppendBody adds a message in the form that both the log and memory hold.
func AppendBody(b []byte, m *router.Message) []byte {
	flags := m.QoS & 3
	if m.Retain {
		flags |= retainFlag
	}
	b = binary.LittleEndian.AppendUint64(append(b, flags), uint64(m.ArrivedUnixMs))
	b = binary.AppendUvarint(b, uint64(m.ExpiresUnixMs))
	b = appendString(appendString(b, m.Topic), view(m.Properties))
	return append(b, m.Payload...)
}

// LastBody returns the body of the record that was just appended to a batch, whose message is m.
func LastBody(batch []byte, m *router.Message) []byte {
	head := *m
	head.Payload = nil
	return batch[len(batch)-len(AppendBody(nil, &head))-len(m.Payload) : len(batch) : len(batch)]
}

// DecodeBody reverses AppendBody. The message shares the body's memory.
func DecodeBody(body []byte, m *router.Message) bool {
	if len(body) < 9 {
		return false
	}
	m.QoS, m.Retain = body[0]&3, body[0]&retainFlag != 0
	m.ArrivedUnixMs = int64(binary.LittleEndian.Uint64(body[1:]))
	in := reader{rest: body[9:]}
	m.ExpiresUnixMs = int64(in.number())
	m.Topic = view(in.bytes())
	m.Properties = in.bytes()
	m.Payload = in.rest[:len(in.rest):len(in.rest)]
	return !in.failed
}

// decodeBinary fills r, which then shares the content's memory.
func decodeBinary(kind Kind, content []byte, r *Record) error {
	*r = Record{Kind: kind, Targets: r.Targets[:0]}
	in := reader{rest: content}
	switch kind {
	case Message:
		in.targets(r)
		fallthrough
	case Retain:
		in.failed = in.failed || !DecodeBody(in.rest, &r.Message)
	case Commit:
	default:
		in.fields(r)
	}
	if in.failed {
		return ErrMalformed
	}
	return nil
}

// reader yields zero values once it has failed.
type reader struct {
	rest   []byte
	failed bool
}

func (in *reader) number() uint64 {
	if len(in.rest) > 0 && in.rest[0] < 0x80 {
		value := in.rest[0]
		in.rest = in.rest[1:]
		return uint64(value)
	}
	value, width := binary.Uvarint(in.rest)
	if width <= 0 {
		*in = reader{failed: true}
		return 0
	}
	in.rest = in.rest[width:]
	return value
}

func (in *reader) bytes() []byte {
	length := in.number()
	if length > uint64(len(in.rest)) {
		*in = reader{failed: true}
	}
	if length == 0 || in.failed {
		return nil
	}
	field := in.rest[:length:length]
	in.rest = in.rest[length:]
	return field
}

func (in *reader) targets(r *Record) {
	r.Seq = in.number()
	countAndFlag := in.number()
	r.SetsRetained = countAndFlag&1 != 0
	for left := countAndFlag >> 1; left > 0 && !in.failed; left-- {
		r.Targets = append(r.Targets, Target{Queue: in.number(), Index: in.number(), Tag: view(in.bytes())})
	}
}

func (in *reader) fields(r *Record) {
	if len(in.rest) < 2 {
		in.failed = true
		return
	}
	mask := binary.LittleEndian.Uint16(in.rest)
	in.rest = in.rest[2:]
	for bit, number := range r.inOrder() {
		if mask&(1<<bit) != 0 {
			*number = in.number()
		}
	}
	if mask&hasName != 0 {
		r.Name = view(in.bytes())
	}
	if mask&hasValue != 0 {
		r.Value = in.bytes()
	}
	if mask&hasTags != 0 {
		for left := in.number(); left > 0 && !in.failed; left-- {
			r.Tags = append(r.Tags, view(in.bytes()))
		}
	}
}

// view reads bytes as a string without a copy. They must not change while it is in use.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
