package archive

import (
	"strings"
	"testing"
	"time"

	"holdfast/router"
)

func TestDeletion(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	first, other := n.publish("a", "1"), n.publish("b", "other")
	n.enter(message("a", "2"), message("a", "3"), message("b", "newest"))

	n.enter(deletion("a", "ulid", other), deletion("a", "ulid", "nonsense"), deletion("a", "ulid", ""), deletion("unused"))
	n.expectPayloads("1", "other", "2", "3", "newest")

	n.enter(deletion("a", "ulid", strings.ToLower(first)), deletion("a", "ulid", first))
	n.expectPayloads("other", "2", "3", "newest")

	n.enter(deletion("a"), message("a", "4"), message("a", "5"), deletion("a")) // all in one flush
	n.expectPayloads("other", "2", "newest", "4")
}

func TestResentDeleteRemovesNoSecondRow(t *testing.T) {
	t.Parallel()
	n := newNode(t).start()
	n.enter(message("a", "1"), message("a", "2"), message("a", "3"), message("b", "other"), deletion("a"))
	n.stop()
	n.start().resending = true
	n.enter(deletion("a"))
	n.expectPayloads("1", "2", "other")

	n.enter(message("a", "3"), deletion("a"), deletion("a")) // its message comes again too
	n.enter(deletion("b"))                                   // its first copy never arrived
	n.expectPayloads("1", "2")

	n.resending = false
	n.enter(deletion("a"))
	n.expectPayloads("1")
}

func TestDeleteCrossingBridgesRemovesOnlyTheCopy(t *testing.T) {
	t.Parallel()
	chain := []*node{newNode(t).start(), newNode(t).start(), newNode(t).start()}
	chain[1].advance(time.Hour)
	chain[2].advance(-time.Hour)
	send := func(m router.Message) (firstULID string) {
		for i, n := range chain {
			if m = n.enter(m); i == 0 {
				firstULID = ulidOf(&m)
			}
		}
		return firstULID
	}
	send(message("a", "older"))
	target := send(message("a", "target"))
	send(message("a", "reply", "ulid", target))
	send(message("a", "newest"))

	for range 2 {
		send(deletion("a", "ulid", target))
		for _, n := range chain {
			n.expectPayloads("older", "reply", "newest")
		}
	}

	chain[1].publish("a", "own")
	send(deletion("a"))
	chain[0].expectPayloads("older", "reply")
	chain[1].expectPayloads("older", "reply", "newest", "own")
	chain[2].expectPayloads("older", "reply", "newest")
}
