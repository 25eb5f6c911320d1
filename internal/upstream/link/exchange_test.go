package link

import (
	"math/rand/v2"
	"testing"

	"holdfast/internal/mqtt"
	"holdfast/outbox"
)

func TestAPacketIDStaysTakenUntilItsAnswer(t *testing.T) {
	var e exchanges
	random, tokens, open := rand.New(rand.NewPCG(1, 2)), map[uint16]uint64{}, []uint16(nil)
	answer := func(i int) {
		id := open[i]
		if _, ours := e.complete(id, mqtt.SUBACK); ours {
			t.Fatalf("%d took an answer of the wrong type", id)
		}
		if x, ours := e.complete(id, mqtt.PUBACK); !ours || x.token != tokens[id] || e.get(id).isOpen() {
			t.Fatalf("%d gave %+v, want token %d", id, x, tokens[id])
		}
		delete(tokens, id)
		open[i], open = open[len(open)-1], open[:len(open)-1]
	}
	for token := range uint64(3 * outbox.FirstQoS2PacketID) {
		id, err := e.begin(exchange{expects: mqtt.PUBACK, token: token})
		if _, taken := tokens[id]; err != nil || taken || id == 0 || id >= outbox.FirstQoS2PacketID {
			t.Fatalf("got packet ID %d, %v", id, err)
		}
		if tokens[id], open = token, append(open, id); len(open) > 500 {
			answer(1 + random.IntN(500)) // the first is never answered
		}
	}
	for len(open) > 0 {
		answer(0)
	}
	if e.pages != (exchanges{}).pages {
		t.Error("a page outlasts its exchanges")
	}
}
