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
	// IDs come in runs, so a page keeps together what a map would scatter. One that has emptied becomes the spare.
	pages  [1 << 16 / idsPerPage]*exchangePage
	spare  *exchangePage
	lastID uint16
}

const idsPerPage = 128

type exchangePage struct {
	slots [idsPerPage]exchange
	open  int
}

func (x exchange) isOpen() bool { return x.expects != 0 }

// get returns the zero exchange for an ID that is free.
func (e *exchanges) get(id uint16) exchange {
	if page := e.pages[id/idsPerPage]; page != nil {
		return page.slots[id%idsPerPage]
	}
	return exchange{}
}

func (e *exchanges) set(id uint16, x exchange) {
	page := e.pages[id/idsPerPage]
	if page == nil {
		if page, e.spare = e.spare, nil; page == nil {
			page = new(exchangePage)
		}
		e.pages[id/idsPerPage] = page
	}
	if !page.slots[id%idsPerPage].isOpen() {
		page.open++
	}
	page.slots[id%idsPerPage] = x
}

func (e *exchanges) begin(x exchange) (uint16, error) {
	const ours = outbox.FirstQoS2PacketID - 1
	for range ours {
		if e.lastID = e.lastID%ours + 1; !e.get(e.lastID).isOpen() {
			e.set(e.lastID, x)
			return e.lastID, nil
		}
	}
	return 0, errNoPacketID
}

func (e *exchanges) complete(id uint16, by mqtt.Type) (exchange, bool) {
	x := e.get(id)
	if !x.isOpen() || x.expects != by {
		return exchange{}, false
	}
	page := e.pages[id/idsPerPage]
	page.slots[id%idsPerPage] = exchange{}
	if page.open--; page.open == 0 {
		e.pages[id/idsPerPage], e.spare = nil, page
	}
	return x, true
}

func (e *exchanges) all(yield func(exchange) bool) {
	for _, page := range &e.pages {
		for i := 0; page != nil && i < idsPerPage; i++ {
			if page.slots[i].isOpen() && !yield(page.slots[i]) {
				return
			}
		}
	}
}

func (e *exchanges) largestPublishBytes() (largest int) {
	for x := range e.all {
		largest = max(largest, x.bytes)
	}
	return largest
}

func (e *exchanges) failAll() {
	for x := range e.all {
		if x.onAnswer != nil {
			x.onAnswer(nil)
		}
	}
	clear(e.pages[:])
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
