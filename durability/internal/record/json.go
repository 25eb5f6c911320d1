package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"unicode"
	"unicode/utf8"

	"holdfast/router"
)

// A JSON record is one line: {"crc":"89abcdef","kind":"put",...}. The CRC-32C
// covers what follows its comma, up to the line's end. Quotes inside strings are
// escaped, so linePrefix appears nowhere else.
const (
	linePrefix  = `{"crc":"`
	checkedFrom = len(linePrefix) + len(`89abcdef",`)
	kindPrefix  = `"kind":"`
)

// Document is a Record in the shape that JSON shows.
type Document struct {
	Kind string `json:"kind"`
	Numbers
	Name  Text   `json:"name,omitempty"`
	Value Text   `json:"value,omitempty"`
	Tags  []Text `json:"tags,omitempty"`

	Topic        Text             `json:"topic,omitempty"`
	Payload      Text             `json:"payload,omitempty"`
	Properties   []byte           `json:"properties,omitempty"`
	QoS          byte             `json:"qos,omitempty"`
	Retain       bool             `json:"retain,omitempty"`
	SetsRetained bool             `json:"sets_retained,omitempty"`
	Targets      []targetDocument `json:"targets,omitempty"`
}

type targetDocument struct {
	Queue uint64 `json:"queue"`
	Index uint64 `json:"index"`
	Tag   Text   `json:"tag,omitempty"`
	// QueueName is not stored; a dump fills it in.
	QueueName Text `json:"queue_name,omitempty"`
}

// Text is any bytes: a JSON string if they are printable, else {"base64": "..."}.
type Text string

type binaryText struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (t Text) MarshalJSON() ([]byte, error) {
	quoted := append(make([]byte, 0, len(t)+16), '"')
	for _, r := range string(t) {
		switch {
		case r == '"' || r == '\\':
			quoted = append(quoted, '\\', byte(r))
		case r == '\n':
			quoted = append(quoted, `\n`...)
		case r == '\r':
			quoted = append(quoted, `\r`...)
		case r == '\t':
			quoted = append(quoted, `\t`...)
		case r == utf8.RuneError || !unicode.IsGraphic(r):
			return json.Marshal(binaryText{[]byte(t)})
		default:
			quoted = utf8.AppendRune(quoted, r)
		}
	}
	return append(quoted, '"'), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("{")) {
		return json.Unmarshal(data, (*string)(t))
	}
	var wrapped binaryText
	err := json.Unmarshal(data, &wrapped)
	*t = Text(wrapped.Base64)
	return err
}

// Document returns the record's JSON shape, which shares its memory.
func (r *Record) Document() Document {
	m := &r.Message
	d := Document{
		Kind: r.Kind.String(), Numbers: r.Numbers, Name: Text(r.Name), Value: Text(view(r.Value)),
		Topic: Text(m.Topic), Payload: Text(view(m.Payload)), Properties: m.Properties,
		QoS: m.QoS, Retain: m.Retain, SetsRetained: r.SetsRetained,
	}
	if r.Kind == Message || r.Kind == Retain {
		d.ArrivedUnixMs, d.ExpiresUnixMs = uint64(m.ArrivedUnixMs), uint64(m.ExpiresUnixMs)
	}
	for _, tag := range r.Tags {
		d.Tags = append(d.Tags, Text(tag))
	}
	for _, t := range r.Targets {
		d.Targets = append(d.Targets, targetDocument{Queue: t.Queue, Index: t.Index, Tag: Text(t.Tag)})
	}
	return d
}

func appendLine(lines []byte, r *Record) []byte {
	start := len(lines)
	// The encoder's opening brace lands where the comma after the CRC belongs.
	buffer := bytes.NewBuffer(append(lines, make([]byte, checkedFrom-1)...))
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(r.Document()); err != nil {
		panic("record: every Document has a JSON form: " + err.Error())
	}
	lines = buffer.Bytes()
	copy(lines[start:], lineHead(lines[start+checkedFrom:len(lines)-1]))
	return lines
}

func lineHead(checked []byte) string {
	return fmt.Sprintf(`%s%08x",`, linePrefix, crc32.Checksum(checked, castagnoli))
}

// lineKind returns the kind of an intact line, given without its newline, or Damaged.
func lineKind(line []byte) Kind {
	if len(line) < checkedFrom || string(line[:checkedFrom]) != lineHead(line[checkedFrom:]) {
		return Damaged
	}
	name, _, _ := bytes.Cut(bytes.TrimPrefix(line[checkedFrom:], []byte(kindPrefix)), []byte(`"`))
	return Kind(max(0, slices.Index(kindNames[:], view(name))))
}

// lineSeq finds a message's Seq without decoding the line.
func lineSeq(line []byte) uint64 {
	_, rest, _ := bytes.Cut(line, []byte(`"seq":`))
	end := bytes.IndexAny(rest, ",}")
	seq, _ := strconv.ParseUint(view(rest[:max(0, end)]), 10, 64)
	return seq
}

func decodeLine(kind Kind, line []byte, r *Record) error {
	var d Document
	if err := json.Unmarshal(line, &d); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	*r = Record{Kind: kind, Numbers: d.Numbers, Name: string(d.Name), Value: d.Value.bytes(), Targets: r.Targets[:0]}
	if kind == Message || kind == Retain {
		r.Numbers, r.SetsRetained = Numbers{Seq: d.Seq}, d.SetsRetained
		r.Message = router.Message{
			Topic: string(d.Topic), Payload: d.Payload.bytes(), Properties: d.Properties, QoS: d.QoS, Retain: d.Retain,
			ArrivedUnixMs: int64(d.ArrivedUnixMs), ExpiresUnixMs: int64(d.ExpiresUnixMs),
		}
	}
	for _, tag := range d.Tags {
		r.Tags = append(r.Tags, string(tag))
	}
	for _, t := range d.Targets {
		r.Targets = append(r.Targets, Target{t.Queue, t.Index, string(t.Tag)})
	}
	return nil
}

func (t Text) bytes() []byte {
	if t == "" {
		return nil
	}
	return []byte(t)
}
