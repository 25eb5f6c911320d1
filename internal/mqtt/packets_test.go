package mqtt

import (
	"bytes"
	"reflect"
	"testing"

	"holdfast/router"
)

// wire frames a body of under 128 bytes.
func wire(first byte, body string) []byte { return append([]byte{first, byte(len(body))}, body...) }

// withLength makes a property list.
func withLength(properties string) string { return string([]byte{byte(len(properties))}) + properties }

// recode decodes any packet, and encodes the result.
func recode(d Decoder, packet []byte) (decoded any, encoded []byte, err error) {
	frame, whole, err := Cut(bytes.Clone(packet), MaxPacketBytes)
	if !whole {
		return nil, nil, err
	}
	switch v := d.Version; frame.Type {
	case CONNECT:
		p, err := d.Connect(frame)
		return p, p.Append(nil), err
	case CONNACK:
		p, err := d.Connack(frame)
		return p, p.Append(nil, v), err
	case PUBLISH:
		var p Publish
		err := d.Publish(frame, &p)
		return p, p.Append(nil, v), err
	case PUBACK, PUBREC, PUBREL, PUBCOMP:
		p, err := d.Ack(frame)
		return p, p.Append(nil, v), err
	case SUBSCRIBE:
		p, err := d.Subscribe(frame)
		return p, p.Append(nil, v), err
	case UNSUBSCRIBE:
		p, err := d.Unsubscribe(frame)
		return p, p.Append(nil, v), err
	case SUBACK, UNSUBACK:
		p, err := d.Suback(frame)
		return p, p.Append(nil, v), err
	case DISCONNECT:
		p, err := d.Disconnect(frame)
		return p, p.Append(nil, v), err
	case AUTH:
		p, err := d.Auth(frame)
		return p, p.Append(nil), err
	default:
		return frame.Type, AppendPing(nil, frame.Type), d.Ping(frame)
	}
}

var (
	client31  = Decoder{Version: V31}
	client311 = Decoder{Version: V311}
	client5   = Decoder{Version: V5}
	server311 = Decoder{Version: V311, FromServer: true}
	server5   = Decoder{Version: V5, FromServer: true}
)

const (
	user        = "\x26\x00\x01k\x00\x01v"
	contentType = "\x03\x00\x04json"
	expiry      = "\x02\x00\x00\x00\x3c"
)

// legal lists packets by their sender. Those with a canonical form encode to that instead.
var legal = []struct {
	name      string
	from      Decoder
	packet    []byte
	want      any
	canonical []byte
}{
	{name: "CONNECT 3.1", packet: wire(0x10, "\x00\x06MQIsdp\x03\x02\x00\x3c\x00\x01a"),
		want: Connect{Version: V31, CleanStart: true, KeepAliveSeconds: 60, ClientID: "a"}},
	{name: "CONNECT 3.1 with a user name flag but no name", packet: wire(0x10, "\x00\x06MQIsdp\x03\x80\x00\x00\x00\x01a"),
		want: Connect{Version: V31, ClientID: "a"}, canonical: wire(0x10, "\x00\x06MQIsdp\x03\x00\x00\x00\x00\x01a")},
	{name: "CONNECT 3.1 with its unused flags set", packet: wire(0x14, "\x00\x06MQIsdp\x03\x01\x00\x00\x00\x01a"),
		want: Connect{Version: V31, ClientID: "a"}, canonical: wire(0x10, "\x00\x06MQIsdp\x03\x00\x00\x00\x00\x01a")},
	{name: "CONNECT from a Mosquitto bridge", packet: wire(0x10, "\x00\x04MQTT\x84\x2c\x00\x3c\x00\x01b\x00\x01w\x00\x010"),
		want: Connect{Version: V311, Bridge: true, KeepAliveSeconds: 60, ClientID: "b", Will: &Will{Topic: "w", Payload: []byte("0"), QoS: 1, Retain: true}}},
	{name: "CONNECT 3.1.1 with credentials and no ID", packet: wire(0x10, "\x00\x04MQTT\x04\xc2\x00\x00\x00\x00\x00\x01u\x00\x02\xff\x00"),
		want: Connect{Version: V311, CleanStart: true, HasUsername: true, Username: "u", HasPassword: true, Password: []byte{0xff, 0}}},
	{name: "CONNECT 5 with everything", packet: wire(0x10, "\x00\x04MQTT\x05\x54\x00\x0a"+
		withLength("\x11\x00\x00\x00\x00\x21\x00\x14\x27\x00\x00\x04\x00\x22\x00\x05\x19\x01\x17\x00\x15\x00\x01m\x16\x00\x01d"+user)+
		"\x00\x00"+withLength(contentType+expiry+"\x18\x00\x00\x00\x05")+"\x00\x01w\x00\x01x\x00\x01p"),
		want: Connect{Version: V5, KeepAliveSeconds: 10, HasPassword: true, Password: []byte("p"),
			Will: &Will{Topic: "w", Payload: []byte("x"), QoS: 2, Properties: router.Properties(contentType), HasExpiry: true, ExpirySeconds: 60, DelaySeconds: 5},
			Properties: Properties{SessionExpirySeconds: new(uint32(0)), ReceiveMaximum: 20, MaximumPacketBytes: 1024, TopicAliasMaximum: 5,
				RequestResponseInfo: true, NoProblemInfo: true, AuthMethod: new("m"), AuthData: []byte("d"), Users: []UserProperty{{"k", "v"}}}}},

	{name: "CONNACK 3.1.1", from: server311, packet: wire(0x20, "\x01\x00"), want: Connack{SessionPresent: true}},
	{name: "CONNACK 3.1.1 refusal", from: server311, packet: wire(0x20, "\x00\x05"), want: Connack{Reason: NotAuthorized}},
	{name: "CONNACK of a server without MQTT 5", from: server5, packet: wire(0x20, "\x00\x01"),
		want: Connack{Reason: UnsupportedProtocolVersion}, canonical: wire(0x20, "\x00\x84\x00")},
	{name: "CONNACK 5 with limits", from: server5,
		packet: wire(0x20, "\x00\x00"+withLength("\x13\x00\x00\x24\x01\x25\x00\x28\x00\x29\x00\x2a\x00\x12\x00\x01i\x1a\x00\x01r\x1c\x00\x01s\x1f\x00\x01t")),
		want: Connack{Properties: Properties{ServerKeepAliveSeconds: new(uint16(0)), MaximumQoS: new(byte(1)), NoRetain: true, NoWildcards: true,
			NoSubscriptionIDs: true, NoSharedSubscriptions: true, AssignedClientID: "i", ResponseInfo: "r", ServerReference: "s", ReasonString: "t"}}},

	{name: "PUBLISH 3.1.1", from: client311, packet: wire(0x3d, "\x00\x03a/b\x01\x02hi"),
		want: Publish{Topic: "a/b", Payload: []byte("hi"), QoS: 2, Dup: true, Retain: true, PacketID: 258}},
	{name: "PUBLISH keeps a byte order mark [MQTT-1.5.4-3]", from: client311, packet: wire(0x30, "\x00\x03\xef\xbb\xbf"),
		want: Publish{Topic: "\ufeff", Payload: []byte{}}},
	{name: "PUBLISH without UTF-8 validation", from: Decoder{Version: V311, AllowInvalidUTF8: true}, packet: wire(0x30, "\x00\x02\xff\nx"),
		want: Publish{Topic: "\xff\n", Payload: []byte("x")}},
	{name: "PUBLISH 5 by alias", from: client5, packet: wire(0x30, "\x00\x00"+withLength("\x23\x00\x07")+"x"),
		want: Publish{TopicAlias: 7, Payload: []byte("x")}},
	{name: "PUBLISH 5 with mixed properties", from: server5,
		packet:    wire(0x32, "\x00\x01t\x00\x01"+withLength("\x0b\x01"+user+expiry+contentType+"\x0b\x80\x01"+user)+"x"),
		canonical: wire(0x32, "\x00\x01t\x00\x01"+withLength(user+contentType+user+expiry+"\x0b\x01\x0b\x80\x01")+"x"),
		want: Publish{Topic: "t", Payload: []byte("x"), QoS: 1, PacketID: 1, Properties: router.Properties(user + contentType + user),
			HasExpiry: true, ExpirySeconds: 60, SubscriptionIDs: []uint32{1, 128}}},
	{name: "PUBLISH relayed with illegal properties", from: server5, packet: wire(0x30, "\x00\x01t"+withLength("\x08\x00\x01#\x01\x07"+user)+"x"),
		want: Publish{Topic: "t", Payload: []byte("x"), Properties: router.Properties(user)}, canonical: wire(0x30, "\x00\x01t"+withLength(user)+"x")},

	{name: "PUBACK", from: client5, packet: wire(0x40, "\x00\x01"), want: Ack{Type: PUBACK, PacketID: 1}},
	{name: "PUBREC with a reason", from: client5, packet: wire(0x50, "\x00\x01\x97"), want: Ack{Type: PUBREC, PacketID: 1, Reason: QuotaExceeded}},
	{name: "PUBCOMP with a text", from: client5, packet: wire(0x70, "\x00\x01\x92"+withLength("\x1f\x00\x02no")),
		want: Ack{Type: PUBCOMP, PacketID: 1, Reason: PacketIDNotFound, ReasonString: "no"}},
	{name: "PUBACK with a server's unlisted reason", from: server5, packet: wire(0x40, "\x00\x01\x95"), want: Ack{Type: PUBACK, PacketID: 1, Reason: PacketTooLarge}},
	{name: "PUBREL resent on 3.1", from: client31, packet: wire(0x6a, "\x00\x01"), want: Ack{Type: PUBREL, PacketID: 1}, canonical: wire(0x62, "\x00\x01")},

	{name: "SUBSCRIBE 3.1.1", from: client311, packet: wire(0x82, "\x00\x01\x00\x01#\x02\x00\x01a\x00"),
		want: Subscribe{PacketID: 1, Subscriptions: []Subscription{{Filter: "#", QoS: 2}, {Filter: "a"}}}},
	{name: "SUBSCRIBE 5", from: client5, packet: wire(0x82, "\x00\x01"+withLength("\x0b\xff\xff\xff\x7f")+"\x00\x01+\x2d"),
		want: Subscribe{PacketID: 1, Properties: Properties{SubscriptionID: MaxSubscriptionID},
			Subscriptions: []Subscription{{Filter: "+", QoS: 1, NoLocal: true, RetainAsPublished: true, RetainHandling: SendNoRetained}}}},
	{name: "SUBACK 3.1.1", from: server311, packet: wire(0x90, "\x00\x01\x02\x80"), want: Suback{Type: SUBACK, PacketID: 1, Reasons: []Reason{GrantedQoS2, UnspecifiedError}}},
	{name: "UNSUBSCRIBE 5", from: client5, packet: wire(0xa2, "\x00\x01\x00\x00\x01a\x00\x01b"), want: Unsubscribe{PacketID: 1, Filters: []string{"a", "b"}}},
	{name: "UNSUBACK 3.1.1", from: server311, packet: wire(0xb0, "\x00\x01"), want: Suback{Type: UNSUBACK, PacketID: 1}},
	{name: "UNSUBACK 5", from: server5, packet: wire(0xb0, "\x00\x01\x00\x11"), want: Suback{Type: UNSUBACK, PacketID: 1, Reasons: []Reason{NoSubscriptionExisted}}},

	{name: "PINGREQ", from: client5, packet: wire(0xc0, ""), want: PINGREQ},
	{name: "DISCONNECT 3.1.1", from: client311, packet: wire(0xe0, ""), want: Disconnect{}},
	{name: "DISCONNECT 5 of two bytes", from: client5, packet: wire(0xe0, ""), want: Disconnect{}, canonical: wire(0xe0, "\x00\x00")},
	{name: "DISCONNECT 5 with only a reason", from: server5, packet: wire(0xe0, "\x8e"), want: Disconnect{Reason: SessionTakenOver}, canonical: wire(0xe0, "\x8e\x00")},
	{name: "DISCONNECT 5 with an expiry", from: client5, packet: wire(0xe0, "\x04"+withLength("\x11\x00\x00\x00\x09")),
		want: Disconnect{Reason: DisconnectWithWill, Properties: Properties{SessionExpirySeconds: new(uint32(9))}}},
	{name: "AUTH", from: client5, packet: wire(0xf0, "\x19"+withLength("\x15\x00\x01m")), want: Auth{Reason: Reauthenticate, Properties: Properties{AuthMethod: new("m")}}},
}

func TestLegalPackets(t *testing.T) {
	for _, c := range legal {
		t.Run(c.name, func(t *testing.T) {
			got, encoded, err := recode(c.from, c.packet)
			if err != nil || !reflect.DeepEqual(got, c.want) {
				t.Fatalf("decoded %+v, %v\nwant    %+v", got, err, c.want)
			}
			if c.canonical == nil {
				c.canonical = c.packet
			}
			if !bytes.Equal(encoded, c.canonical) {
				t.Fatalf("encoded %q\nwant    %q", encoded, c.canonical)
			}
		})
	}
}

func TestOlderVersionsGetTheNearestCode(t *testing.T) {
	for _, c := range []struct{ got, want []byte }{
		{(&Connack{Reason: ClientIDNotValid}).Append(nil, V311), wire(0x20, "\x00\x02")},
		{(&Connack{Reason: QuotaExceeded, SessionPresent: true}).Append(nil, V311), wire(0x20, "\x00\x03")},
		{(&Connack{Reason: Banned}).Append(nil, V311), wire(0x20, "\x00\x05")},
		{(&Connack{Reason: MalformedPacket}).Append(nil, V311), nil},
		{(&Connack{SessionPresent: true, Properties: Properties{NoRetain: true}}).Append(nil, V31), wire(0x20, "\x00\x00")},
		{(&Suback{Type: SUBACK, PacketID: 1, Reasons: []Reason{NotAuthorized}}).Append(nil, V311), wire(0x90, "\x00\x01\x80")},
		{(&Suback{Type: UNSUBACK, PacketID: 1, Reasons: []Reason{Success}}).Append(nil, V311), wire(0xb0, "\x00\x01")},
		{Ack{Type: PUBACK, PacketID: 1, Reason: NoMatchingSubscribers}.Append(nil, V311), wire(0x40, "\x00\x01")},
		{(&Publish{Topic: "t", Properties: router.Properties(user), HasExpiry: true}).Append(nil, V311), wire(0x30, "\x00\x01t")},
	} {
		if !bytes.Equal(c.got, c.want) {
			t.Errorf("encoded %q, want %q", c.got, c.want)
		}
	}
}

func TestExpiryCountsDown(t *testing.T) {
	m := (&Publish{Topic: "t", HasExpiry: true, ExpirySeconds: 10}).Message(5000)
	for nowUnixMs, want := range map[int64]uint32{5000: 10, 5999: 10, 6000: 9, 14999: 1, 99000: 1} {
		if p := NewPublish(&m, nowUnixMs); !p.HasExpiry || p.ExpirySeconds != want {
			t.Errorf("at %d ms: %d s left, want %d", nowUnixMs, p.ExpirySeconds, want)
		}
	}
	if m := (&Publish{Topic: "t"}).Message(5000); NewPublish(&m, 6000).HasExpiry {
		t.Error("a message gained an expiry")
	}
}

func TestSizeAtEachWidthOfLength(t *testing.T) {
	for _, boundary := range []int{1 << 7, 1 << 14, 1 << 21} {
		for payloadBytes := boundary - 8; payloadBytes < boundary; payloadBytes++ {
			p := Publish{Topic: "t", Payload: make([]byte, payloadBytes)}
			packet := p.Append(nil, V5)
			if _, again, err := recode(client5, packet); err != nil || p.Size(V5) != len(packet) || !bytes.Equal(again, packet) {
				t.Fatalf("payload of %d: Size %d, encoded %d, %v", payloadBytes, p.Size(V5), len(packet), err)
			}
		}
	}
}

func TestPublishAndAckDoNotAllocate(t *testing.T) {
	original := Publish{Topic: "a/b", Payload: []byte("x"), QoS: 1, PacketID: 1, Properties: router.Properties(user), HasExpiry: true, SubscriptionIDs: []uint32{1, 2}}
	var buffer []byte
	var decoded Publish
	allocations := testing.AllocsPerRun(100, func() {
		buffer = Ack{Type: PUBACK, PacketID: 1}.Append(original.Append(buffer[:0], V5), V5)
		first, _, _ := Cut(buffer, MaxPacketBytes)
		second, _, _ := Cut(buffer[first.Size:], MaxPacketBytes)
		if _, err := server5.Ack(second); err != nil || server5.Publish(first, &decoded) != nil {
			t.Fatal("cannot decode")
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkPublish(b *testing.B) {
	original := Publish{Topic: "plant/line1/sensor7", Payload: make([]byte, 256), QoS: 1, PacketID: 1}
	var buffer []byte
	var decoded Publish
	for b.Loop() {
		buffer = original.Append(buffer[:0], V5)
		frame, _, _ := Cut(buffer, MaxPacketBytes)
		if err := client5.Publish(frame, &decoded); err != nil {
			b.Fatal(err)
		}
	}
}
