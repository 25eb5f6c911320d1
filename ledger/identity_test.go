package ledger

import (
	"strings"
	"testing"
)

var spellings = map[string]string{
	"mqtt://Broker.EXAMPLE":                 "mqtt://broker.example:1883",
	"MQTT://user:secret@broker.example./":   "mqtt://broker.example:1883",
	"tcp://broker.example:01883":            "mqtt://broker.example:1883",
	"mqtts://broker.example":                "mqtts://broker.example:8883",
	"mqtts://broker.example:1883":           "mqtts://broker.example:1883",
	"mqtt://[2001:DB8:0:0::1]":              "mqtt://[2001:db8::1]:1883",
	"ws://broker.example/":                  "ws://broker.example:80",
	"wss://broker.example/Mqtt/?key=secret": "wss://broker.example:443/Mqtt",
}

func TestSpellingsOfABrokerShareOneIdentity(t *testing.T) {
	for spelling, want := range spellings {
		if id, err := NewIdentity(spelling, "edge-1"); err != nil || id.Broker != want {
			t.Errorf("%s gave %s, %v; want %s", spelling, id.Broker, err, want)
		}
	}
}

func TestBadIdentitiesAreRefusedWithoutQuotingSecrets(t *testing.T) {
	for _, url := range []string{"", "broker.example:1883", "amqp://u:secret@host", "mqtt://u:secret@", "mqtt://u:secret@host:0", "mqtt://u:secret@host:70000", "mqtt://u:secret@host:port"} {
		if _, err := NewIdentity(url, "edge-1"); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v", url, err)
		}
	}
	if _, err := NewIdentity("mqtt://host", ""); err == nil {
		t.Error("an empty client ID was accepted")
	}
}

func FuzzIdentity(f *testing.F) {
	for spelling := range spellings {
		f.Add(spelling, "a?client_id=b")
	}
	f.Fuzz(func(t *testing.T, url, clientID string) {
		id, err := NewIdentity(url, clientID)
		if err != nil {
			return
		}
		if again, err := NewIdentity(id.Broker, clientID); err != nil || again != id {
			t.Fatalf("%q gave %v, and that gave %v, %v", url, id, again, err)
		}
		if strings.Count(id.Key(), "?") != 1 {
			t.Fatalf("the key %q is ambiguous", id.Key())
		}
	})
}
