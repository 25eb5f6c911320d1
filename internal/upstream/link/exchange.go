package link

import (
	"context"
	"errors"

	"holdfast/internal/mqtt"
	"holdfast/outbox"
)

var errNoPacketID = errors.New("the broker has left a request unanswered for every packet ID")

// exchange is a packet of ours that awaits its answer.
type exchange struct {
	expects mqtt.Type
	// token belongs to the outbox, when there is no onAnswer.
	token uint64
	// bytes is the size of a publish, which has a place in the window until its last answer. It is 0 for the rest.
	bytes int
	dup   bool
	// onAnswer is called once, with nil if the connection ends first. It must not block.
	onAnswer func(*answer)
}

type answer struct {
	reason mqtt.Reason
	text   string
}

// exchanges hands out packet IDs. One stays taken until it is answered, even if
// its caller has given up, so an answer never reaches a later packet. Conn.mu guards it.
type exchanges struct {
	open   map[uint32]exchange // by packet ID; maps have no fast path for 16-bit keys
	lastID uint16
}

func (e *exchanges) begin(x exchange) (uint16, error) {
	const ours = outbox.FirstQoS2PacketID - 1
	for range ours {
		e.lastID = e.lastID%ours + 1
		if _, taken := e.open[uint32(e.lastID)]; !taken {
			e.open[uint32(e.lastID)] = x
			return e.lastID, nil
		}
	}
	return 0, errNoPacketID
}

func (e *exchanges) complete(id uint16, by mqtt.Type) (exchange, bool) {
	x, open := e.open[uint32(id)]
	if !open || x.expects != by {
		return exchange{}, false
	}
	delete(e.open, uint32(id))
	return x, true
}

func (e *exchanges) largestPublishBytes() (largest int) {
	for _, x := range e.open {
		largest = max(largest, x.bytes)
	}
	return largest
}

func (e *exchanges) failAll() {
	for _, x := range e.open {
		if x.onAnswer != nil {
			x.onAnswer(nil)
		}
	}
	clear(e.open)
}

// reservePacketID takes a packet ID for a packet that the caller then enqueues.
func (c *Conn) reservePacketID(x exchange) (uint16, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.output.closed {
		return 0, c.closedErr()
	}
	return c.exchanges.begin(x)
}

// newWaiter returns an exchange and the function that waits for its answer.
func (c *Conn) newWaiter(expects mqtt.Type) (exchange, func(context.Context) (answer, error)) {
	answered := make(chan *answer, 1)
	wait := func(ctx context.Context) (answer, error) {
		select {
		case got := <-answered:
			if got == nil {
				return answer{reason: mqtt.UnspecifiedError}, c.closedErr()
			}
			return *got, nil
		case <-ctx.Done():
			return answer{reason: mqtt.UnspecifiedError}, ctx.Err()
		}
	}
	return exchange{expects: expects, onAnswer: func(got *answer) { answered <- got }}, wait
}
