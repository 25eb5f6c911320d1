package mqtt

import (
	"bytes"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"holdfast/router"
)

// FuzzCodec feeds a stream, in pieces, through the Reader and every decoder.
// What is accepted must survive a round trip, and be readable by Paho.
func FuzzCodec(f *testing.F) {
	for _, c := range legal {
		f.Add(slices.Concat(c.packet, c.packet), uint16(3))
	}
	for _, c := range illegal {
		f.Add(c.packet, uint16(600))
	}
	f.Fuzz(func(t *testing.T, stream []byte, pieceBytes uint16) {
		reader := NewReader(&pieces{stream, int(pieceBytes) + 1}, 0)
		defer reader.Release()
		for rest := stream; ; {
			want, whole, _ := Cut(rest, MaxPacketBytes)
			got, err := reader.ReadFrame()
			if whole != (err == nil) || whole && !reflect.DeepEqual(got, want) {
				t.Fatalf("the Reader gave %+v, %v; want %+v", got, err, want)
			}
			if !whole {
				return
			}
			for _, d := range []Decoder{client31, client311, client5, server311, server5, {Version: V5, AllowInvalidUTF8: true}} {
				checkRoundTrip(t, d, rest[:want.Size])
			}
			rest = rest[want.Size:]
		}
	})
}

func checkRoundTrip(t *testing.T, d Decoder, packet []byte) {
	decoded, encoded, err := recode(d, packet)
	if err != nil {
		if reason, ok := ReasonOf(err); !ok || !reason.Failed() {
			t.Fatalf("%q: %v has no reason code", packet, err)
		}
		return
	}
	if len(encoded) == 0 { // a refusal that 3.x cannot express
		return
	}
	again, reencoded, err := recode(d, encoded)
	if err != nil || !bytes.Equal(encoded, reencoded) {
		t.Fatalf("%+v: %q became %q, then %q: %v", d, packet, encoded, reencoded, err)
	}
	switch p := decoded.(type) {
	case Connack, Suback: // 3.x has fewer codes to encode them with
		if d.Version != V5 {
			return
		}
	case Publish:
		checkPublish(t, d, &p, encoded)
	}
	if !reflect.DeepEqual(decoded, again) {
		t.Fatalf("%+v: %q was %+v, then %+v", d, packet, decoded, again)
	}
}

func checkPublish(t *testing.T, d Decoder, p *Publish, encoded []byte) {
	if p.Size(d.Version) != len(encoded) {
		t.Fatalf("Size is %d for %q", p.Size(d.Version), encoded)
	}
	if p.TopicAlias == 0 && router.ValidateTopic(strings.ToValidUTF8(p.Topic, "?")) != nil {
		t.Fatalf("accepted the topic %q", p.Topic)
	}
	if d.Version != V5 || d.AllowInvalidUTF8 {
		return
	}
	read, err := packets.ReadPacket(bytes.NewReader(encoded))
	if err != nil {
		t.Fatalf("Paho cannot read %q: %v", encoded, err)
	}
	theirs := read.Content.(*packets.Publish)
	if theirs.Topic != p.Topic || theirs.PacketID != p.PacketID || !bytes.Equal(theirs.Payload, p.Payload) ||
		theirs.Properties.ContentType != p.Properties.ContentType() || theirs.Properties.ResponseTopic != p.Properties.ResponseTopic() {
		t.Fatalf("Paho reads %q as %v, and we as %+v", encoded, theirs, p)
	}
}
