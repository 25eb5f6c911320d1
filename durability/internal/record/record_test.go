package record

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"holdfast/router"
)

func samples() []Record {
	return []Record{
		{Kind: Header, Name: RoleSegment, Numbers: Numbers{Version: Version, Segment: 1 << 60}},
		{Kind: Message, Numbers: Numbers{Seq: 7}, Targets: []Target{{1, 2, "\xff"}}, Message: router.Message{
			Topic: `"seq":9,`, Payload: []byte(strings.Repeat("\u2028<\x00", 3*windowBytes)), ArrivedUnixMs: -1, QoS: 2,
		}},
		{Kind: Retain, Message: router.Message{Topic: "t", Payload: []byte(linePrefix + "\n\\")}},
		{Kind: Entries, Tags: []string{"", "a"}, Value: []byte{1, 1, 1, 1}},
		{Kind: Commit},
	}
}

func seal(codec Codec, records ...Record) []byte {
	var batch []byte
	for i := range records {
		batch = Append(batch, &records[i])
	}
	return (&Sealer{Codec: codec}).Seal(batch, 0)
}

func TestBothCodecsGiveBackWhatWasWritten(t *testing.T) {
	for _, codec := range []Codec{Binary, JSON} {
		file := seal(codec, samples()...)
		if sniffed, err := Sniff(bytes.NewReader(file), int64(len(file))); sniffed != codec || err != nil {
			t.Fatalf("codec %d was taken for %d: %v", codec, sniffed, err)
		}
		scan := NewScanner(bytes.NewReader(file), codec, 0, int64(len(file)))
		for _, want := range samples() {
			var got Record
			if !scan.Next() || scan.Decode(&got) != nil || !bytes.Equal(Append(nil, &got), Append(nil, &want)) {
				t.Fatalf("codec %d changed a %s", codec, want.Kind)
			}
			if want.Kind == Message && scan.Seq() != want.Seq {
				t.Fatalf("codec %d: seq %d", codec, scan.Seq())
			}
		}
		if scan.Next() || scan.Close() != nil {
			t.Fatalf("codec %d: the scan does not end cleanly", codec)
		}
	}
}

func TestEveryJSONLineIsJSON(t *testing.T) {
	for line := range bytes.Lines(seal(JSON, samples()...)) {
		if !json.Valid(line) {
			t.Fatalf("%.200s", line)
		}
	}
}

// The frames of any file must cover it exactly.
func FuzzScanner(f *testing.F) {
	f.Add(seal(Binary, samples()[2:]...), false)
	f.Add(seal(JSON, samples()[2:]...), true)
	f.Fuzz(func(t *testing.T, file []byte, isJSON bool) {
		codec := map[bool]Codec{true: JSON}[isJSON]
		scan, end := NewScanner(bytes.NewReader(file), codec, 0, int64(len(file))), int64(0)
		for ; scan.Next(); end = scan.End {
			if scan.Offset != end || scan.End <= end {
				t.Fatalf("frame from %d to %d after %d", scan.Offset, scan.End, end)
			}
		}
		if err := scan.Close(); err != nil || end != int64(len(file)) {
			t.Fatalf("ended at %d of %d: %v", end, len(file), err)
		}
	})
}

// This reaches the decoders, which checksums keep FuzzScanner from. What they accept must survive both codecs.
func FuzzDecode(f *testing.F) {
	for _, r := range append(samples()[2:], Record{Kind: Message, Targets: []Target{{1, 2, "t"}}}) {
		f.Add(byte(r.Kind), Append(nil, &r)[headBytes:])
		f.Add(byte(r.Kind), appendLine(nil, &r))
	}
	f.Fuzz(func(t *testing.T, kind byte, content []byte) {
		var r, again Record
		if !Kind(kind).stored() || decodeLine(Kind(kind), content, &r) != nil && decodeBinary(Kind(kind), content, &r) != nil {
			return
		}
		line := seal(JSON, r)
		if lineKind(line[:len(line)-1]) != r.Kind || decodeLine(r.Kind, line, &again) != nil || !bytes.Equal(Append(nil, &r), Append(nil, &again)) {
			t.Fatalf("%+v became %s", r, line)
		}
	})
}
