package mqtt

import (
	"errors"
	"testing"
)

func connect311(flags byte, payload string) []byte {
	return wire(0x10, "\x00\x04MQTT\x04"+string([]byte{flags})+"\x00\x00"+payload)
}

func connect5(properties string) []byte {
	return wire(0x10, "\x00\x04MQTT\x05\x00\x00\x00"+withLength(properties)+"\x00\x01a")
}

func publish5(properties string) []byte {
	return wire(0x30, "\x00\x01t"+withLength(properties)+"payload")
}

var illegal = []struct {
	name   string
	from   Decoder
	packet []byte
	reason Reason
	clause string
}{
	{"packet type 0", client5, wire(0x00, ""), MalformedPacket, "MQTT-2.1.3-1"},
	{"HTTP", client5, []byte("GET / HTTP/1.1"), MalformedPacket, "MQTT-2.1.3-1"},
	{"PUBREL without its flag", client311, wire(0x60, "\x00\x01"), MalformedPacket, "MQTT-2.1.3-1"},
	{"SUBSCRIBE with DUP", client311, wire(0x8a, "\x00\x01\x00\x01a\x00"), MalformedPacket, "MQTT-2.1.3-1"},
	{"length of five bytes", client311, []byte("\x30\xff\xff\xff\xff\x01"), MalformedPacket, "MQTT-1.5.5-1"},
	{"padded length", client5, []byte("\xc0\x80\x00"), MalformedPacket, "MQTT-1.5.5-1"},
	{"padded property length", client5, wire(0x30, "\x00\x01t\x80\x00"), MalformedPacket, "MQTT-1.5.5-1"},
	{"PINGREQ with a body", client311, wire(0xc0, "x"), MalformedPacket, ""},

	{"another protocol", client5, wire(0x10, "\x00\x04HTTP\x04\x02\x00\x00\x00\x00"), UnsupportedProtocolVersion, "MQTT-3.1.2-1"},
	{"level 6", client5, wire(0x10, "\x00\x04MQTT\x06\x02\x00\x00\x00\x00"), UnsupportedProtocolVersion, "MQTT-3.1.2-2"},
	{"level 4 under the old name", client5, wire(0x10, "\x00\x06MQIsdp\x04\x02\x00\x00\x00\x00"), UnsupportedProtocolVersion, "MQTT-3.1.2-2"},
	{"CONNECT with a QoS", client5, wire(0x14, "\x00\x04MQTT\x04\x02\x00\x00\x00\x00"), MalformedPacket, "MQTT-2.1.3-1"},
	{"reserved connect flag", client5, connect311(0x03, "\x00\x01a"), MalformedPacket, "MQTT-3.1.2-3"},
	{"will QoS without a will", client5, connect311(0x08, "\x00\x01a"), MalformedPacket, "MQTT-3.1.2-11"},
	{"will QoS 3", client5, connect311(0x1c, "\x00\x01a\x00\x01w\x00\x00"), MalformedPacket, "MQTT-3.1.2-12"},
	{"will retain without a will", client5, connect311(0x20, "\x00\x01a"), MalformedPacket, "MQTT-3.1.2-13"},
	{"will flag without a will", client5, connect311(0x04, "\x00\x01a"), MalformedPacket, ""},
	{"wildcard in the will", client5, connect311(0x04, "\x00\x01a\x00\x01#\x00\x00"), TopicNameInvalid, "MQTT-4.7.0-1"},
	{"password alone", client5, connect311(0x40, "\x00\x01a\x00\x01p"), MalformedPacket, "3.1.1 MQTT-3.1.2-22"},
	{"user name without its flag", client5, connect311(0x00, "\x00\x01a\x00\x01u"), MalformedPacket, ""},
	{"session without an ID", client5, connect311(0x00, "\x00\x00"), ClientIDNotValid, "3.1.1 MQTT-3.1.3-8"},
	{"client ID not UTF-8", client5, connect311(0x02, "\x00\x01\xff"), MalformedPacket, "MQTT-1.5.4-1"},
	{"user name not UTF-8, even without validation", Decoder{AllowInvalidUTF8: true}, connect311(0x82, "\x00\x01\xff\x00\x01\xff"), MalformedPacket, "MQTT-1.5.4-1"},
	{"Receive Maximum 0", client5, connect5("\x21\x00\x00"), ProtocolError, ""},
	{"Maximum Packet Size 0", client5, connect5("\x27\x00\x00\x00\x00"), ProtocolError, ""},
	{"Request Problem Information 2", client5, connect5("\x17\x02"), ProtocolError, ""},
	{"repeated property", client5, connect5("\x22\x00\x01\x22\x00\x01"), ProtocolError, ""},
	{"authentication data alone", client5, connect5("\x16\x00\x00"), ProtocolError, ""},
	{"another packet's property", client5, connect5(contentType), MalformedPacket, ""},

	{"reserved CONNACK flag", server311, wire(0x20, "\x02\x00"), MalformedPacket, "MQTT-3.2.2-1"},
	{"refusal with a session", server5, wire(0x20, "\x01\x87\x00"), ProtocolError, "MQTT-3.2.2-6"},
	{"unknown return code", server311, wire(0x20, "\x00\x06"), ProtocolError, "MQTT-3.2.2-8"},

	{"QoS 3", client311, wire(0x36, "\x00\x01t\x00\x01"), MalformedPacket, "MQTT-3.3.1-4"},
	{"DUP at QoS 0", client311, wire(0x38, "\x00\x01t"), MalformedPacket, "MQTT-3.3.1-2"},
	{"packet ID 0", client311, wire(0x32, "\x00\x01t\x00\x00"), ProtocolError, "MQTT-2.2.1-3"},
	{"wildcard in a topic", client5, wire(0x30, "\x00\x02a+\x00"), TopicNameInvalid, "MQTT-3.3.2-2"},
	{"no topic", client5, wire(0x30, "\x00\x00\x00"), ProtocolError, "MQTT-4.7.3-1"},
	{"line break in a topic", client311, wire(0x30, "\x00\x02t\n"), MalformedPacket, ""},
	{"line break in a will's topic", client5, connect311(0x04, "\x00\x01a\x00\x01\n\x00\x00"), MalformedPacket, ""},
	{"line break in a client ID", client5, connect311(0x02, "\x00\x01\n"), MalformedPacket, ""},
	{"line break in a filter", client311, wire(0x82, "\x00\x01\x00\x01\n\x00"), MalformedPacket, ""},
	{"surrogate in a topic", client311, wire(0x30, "\x00\x03\xed\xa0\x80"), MalformedPacket, "MQTT-1.5.4-1"},
	{"NUL in a topic, even without validation", Decoder{Version: V311, AllowInvalidUTF8: true}, wire(0x30, "\x00\x01\x00"), MalformedPacket, "MQTT-1.5.4-2"},
	{"topic past the end", client311, wire(0x30, "\x00\x09t"), MalformedPacket, ""},
	{"properties past the end", client5, wire(0x30, "\x00\x01t\x09"), MalformedPacket, ""},
	{"property that runs into the payload", client5, publish5("\x03\x00\x04js"), MalformedPacket, ""},
	{"unknown property", client5, publish5("\x7f\x00"), MalformedPacket, ""},
	{"topic alias 0", client5, publish5("\x23\x00\x00"), TopicAliasInvalid, "MQTT-3.3.2-8"},
	{"wildcard in the response topic", client5, publish5("\x08\x00\x01#"), ProtocolError, "MQTT-3.3.2-14"},
	{"payload format 2", client5, publish5("\x01\x02"), ProtocolError, ""},
	{"user property not UTF-8", client5, publish5("\x26\x00\x01k\x00\x01\xff"), MalformedPacket, "MQTT-1.5.4-1"},
	{"subscription ID from a client", client5, publish5("\x0b\x01"), ProtocolError, "MQTT-3.3.4-6"},

	{"PUBACK with a reason on 3.1.1", client311, wire(0x40, "\x00\x01\x00"), MalformedPacket, ""},
	{"PUBREL with PUBACK's reason", client5, wire(0x62, "\x00\x01\x10"), ProtocolError, ""},

	{"SUBSCRIBE to nothing", client311, wire(0x82, "\x00\x01"), ProtocolError, "MQTT-3.8.3-2"},
	{"empty filter", client311, wire(0x82, "\x00\x01\x00\x00\x00"), MalformedPacket, "MQTT-4.7.3-1"},
	{"options on 3.1.1", client311, wire(0x82, "\x00\x01\x00\x01a\x04"), MalformedPacket, "MQTT-3.8.3-5"},
	{"reserved options", client5, wire(0x82, "\x00\x01\x00\x00\x01a\x40"), MalformedPacket, "MQTT-3.8.3-5"},
	{"subscription at QoS 3", client5, wire(0x82, "\x00\x01\x00\x00\x01a\x03"), ProtocolError, ""},
	{"Retain Handling 3", client5, wire(0x82, "\x00\x01\x00\x00\x01a\x30"), ProtocolError, ""},
	{"No Local on a shared filter", client5, wire(0x82, "\x00\x01\x00\x00\x0a$share/g/a\x04"), ProtocolError, "MQTT-3.8.3-4"},
	{"subscription ID 0", client5, wire(0x82, "\x00\x01\x02\x0b\x00\x00\x01a\x00"), ProtocolError, ""},
	{"two subscription IDs", client5, wire(0x82, "\x00\x01\x04\x0b\x01\x0b\x02\x00\x01a\x00"), ProtocolError, ""},
	{"UNSUBSCRIBE from nothing", client5, wire(0xa2, "\x00\x01\x00"), ProtocolError, "MQTT-3.10.3-2"},
	{"SUBACK without a code", server5, wire(0x90, "\x00\x01\x00"), ProtocolError, "MQTT-3.8.4-6"},
	{"SUBACK that grants QoS 3", server311, wire(0x90, "\x00\x01\x03"), ProtocolError, "MQTT-3.9.3-2"},

	{"DISCONNECT with a body on 3.1.1", client311, wire(0xe0, "\x00"), MalformedPacket, ""},
	{"DISCONNECT with an unknown reason", client5, wire(0xe0, "\x01"), ProtocolError, ""},
	{"server sets the session expiry", server5, wire(0xe0, "\x00\x05\x11\x00\x00\x00\x01"), ProtocolError, "MQTT-3.14.2-2"},
	{"AUTH on 3.1.1", client311, wire(0xf0, ""), MalformedPacket, ""},
}

func TestIllegalPackets(t *testing.T) {
	for _, c := range illegal {
		t.Run(c.name+" "+c.clause, func(t *testing.T) {
			_, _, err := recode(c.from, c.packet)
			if got, ok := errors.AsType[*Error](err); !ok || got.Reason != c.reason || got.Clause != c.clause {
				t.Fatalf("got %v, want %s", err, c.reason)
			}
		})
	}
}

func TestRefusedConnectSaysHowToAnswer(t *testing.T) {
	for _, c := range []struct {
		packet []byte
		want   Version
	}{
		{wire(0xc0, ""), 0},
		{wire(0x10, "\x00\x04HTTP\x04"), 0},
		{wire(0x10, "\x00\x04MQTT\x09"), V311},
		{connect5("\x21\x00\x00"), V5},
	} {
		frame, _, _ := Cut(c.packet, MaxPacketBytes)
		if got, err := (Decoder{}).Connect(frame); err == nil || got.Version != c.want {
			t.Errorf("%q: version %d, %v; want %d and an error", c.packet, got.Version, err, c.want)
		}
	}
}

func TestValidateFilterLeavesUTF8ToTheDecoder(t *testing.T) {
	if ValidateFilter("\xff/+") != nil || ValidateFilter("\xff+") == nil {
		t.Error("invalid UTF-8 must count as an ordinary character")
	}
}
