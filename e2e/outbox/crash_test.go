package outbox_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

const kills = 20

// killRepeatedly kills the node at random moments, mostly while messages are crossing it.
func killRepeatedly(node *rig.Node, arrived *counter) {
	random := rand.New(rand.NewPCG(6, 2))
	for kill := range kills {
		if kill%4 != 3 {
			arrived.waitFor(arrived.count() + 1)
		}
		time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		node.Kill()
		node.Start()
	}
}

func TestSIGKILLLosesNothingOutbound(t *testing.T) {
	t.Parallel()
	cloud := testenv.StartMosquitto(t)
	link := rig.StartProxy(t, cloud.Address)
	link.SetDelay(5 * time.Millisecond) // keeps messages in flight
	node := startFull(t, uplink(link.URL(), "", ""))
	arrived := startCounter(t, cloud.Address, "up/#")
	stream := rig.StartStream(t, node.Address, "up/n", 500*time.Microsecond)
	killRepeatedly(node, arrived)
	arrived.waitFor(stream.Stop())
	expectNoLetters(t, node)
}

func TestSIGKILLLosesNothingBetweenTwoMosquittos(t *testing.T) {
	t.Parallel()
	for name, sourceKeys := range map[string]string{
		"fsync": "", "destination": ", ack_after: destination", "3.1.1": `, protocol: "3.1.1"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, destination := testenv.StartMosquitto(t), testenv.StartMosquitto(t)
			node := startFull(t, "sessions:\n"+session("source", source.URL(), sourceKeys)+session("destination", destination.URL(), "")+
				"routes:\n"+route("across", "source", "n", "destination", ""))
			arrived := startCounter(t, destination.Address, "n")
			stream := rig.StartStream(t, source.Address, "n", time.Millisecond)
			killRepeatedly(node, arrived)
			arrived.waitFor(stream.Stop())
			expectNoLetters(t, node)
		})
	}
}

func TestAckAfterDestinationStrandsNothingOnADeadHost(t *testing.T) {
	t.Parallel()
	source, destination := testenv.StartMosquitto(t), testenv.StartMosquitto(t)
	link := rig.StartProxy(t, destination.Address)
	config := "stores: {managed_subscriptions: {path: " + t.TempDir() + "/ledger.db}}\nsessions:\n" +
		session("source", source.URL(), ", ack_after: destination") + session("destination", link.URL(), "") +
		"routes:\n" + route("across", "source", "n", "destination", "")
	doomed := startFull(t, config)
	arrived := startCounter(t, destination.Address, "n")
	link.Down()
	publishNumbers(t, source.Address, "n", 500)
	doomed.Await("the outbox to fill", func() bool { return doomed.Route("across").Queued == 500 })
	doomed.Stop() // even a clean stop must not acknowledge them
	link.Up()
	rig.Start(t, config)
	arrived.waitFor(500)
}
