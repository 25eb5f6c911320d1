package broker

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"holdfast/durability"
	"holdfast/internal/files/faultfs"
	"holdfast/internal/mqtt"
)

// A client gives up a publish that is refused, and sends again one that has had no answer.
func TestAFailedLogAnswersNothing(t *testing.T) {
	requests := map[string]func(*client){
		"QoS 1":                  func(c *client) { c.write(message("t", "x", 1)) },
		"QoS 2":                  func(c *client) { c.write(message("t", "x", 2)) },
		"a retained value":       func(c *client) { c.write(retained("state", "x", 1)) },
		"a topic that none hear": func(c *client) { c.write(message("unheard", "x", 1)) },
		"a ping":                 func(c *client) { c.send(mqtt.AppendPing(nil, mqtt.PINGREQ)) },
	}
	var rules []rule
	for name, request := range requests {
		for kind, session := range map[string]option{"clean": clean, "persistent": persistent} {
			rules = append(rules, rule{kind, name, func(r *rig) {
				r.disk = faultfs.New(rand.New(rand.NewPCG(1, 2)), 1<<32)
				r.connect("s", persistent).subscribe("t", 2).disconnect()
				publisher := r.connect("p", session).publish(message("t", "before", 1))
				r.disk.Kill()
				err := r.log.Wait(r.log.End(), durability.Synced)
				equal(r, fmt.Sprint("the failure ", err), errors.Is(err, faultfs.ErrDead), true)
				request(publisher)
				publisher.expectClosed()
			}})
		}
	}
	check(t, rules)
}
