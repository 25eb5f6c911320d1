package broker

import (
	"testing"
	"time"
)

func TestWillGrace(t *testing.T) {
	watch := func(r *rig) *client {
		r.willGrace = 30 * time.Second
		return r.connect("watcher", persistent).subscribe("will", 1)
	}
	stopUnderClients := func(r *rig) {
		r.must(r.broker.Shutdown(r.Context()))
		r.stop()
	}
	var rules []rule
	for how, end := range map[string]func(*rig){"crash": (*rig).crash, "stop": stopUnderClients} {
		rules = append(rules, []rule{
			{how, "a client that is back in time has no will published, whatever its session", func(r *rig) {
				watch(r).disconnect()
				r.connect("kept", will(0), persistent)
				r.connect("fresh", will(0), persistent)
				r.connect("brief", will(0), expiry(5))
				r.connect("clean", will(0)).subscribe("t", 1)
				end(r)
				watcher := watch(r)
				r.wait(29 * time.Second)
				r.connect("kept", persistent).expectSession(true)
				r.connect("fresh", clean).expectSession(false)
				r.connect("brief", expiry(5)).expectSession(false)
				r.connect("clean").expectSession(false)
				r.wait(time.Minute)
				watcher.expectNothing()
			}},
			{how, "the will of one that stays away is published once, when the last failover's grace ends", func(r *rig) {
				watch(r).disconnect()
				r.connect("kept", will(0), persistent)
				r.connect("clean", will(0))
				end(r)
				r.start()
				r.wait(20 * time.Second)
				end(r)
				watcher := watch(r)
				r.wait(29 * time.Second)
				watcher.expectNothing()
				r.wait(time.Second)
				watcher.expectOnly("gone", "gone")
				end(r)
				watcher = watch(r)
				r.wait(time.Minute)
				watcher.expectNothing()
				equal(r, "sessions", r.broker.Stats().Sessions, 2)
			}},
			{how, "a longer will delay still holds", func(r *rig) {
				watch(r).disconnect()
				r.connect("a", will(60), persistent)
				end(r)
				watcher := watch(r)
				r.wait(59 * time.Second)
				watcher.expectNothing()
				r.wait(time.Second)
				watcher.expectOnly("gone")
			}},
		}...)
	}
	check(t, append(rules, rule{"drop", "a client that drops by itself gets no grace", func(r *rig) {
		watcher := watch(r)
		r.connect("a", will(0)).drop()
		watcher.expectOnly("gone")
	}}))
}
