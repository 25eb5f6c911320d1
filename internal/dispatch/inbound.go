package dispatch

import (
	"context"
	"errors"
	"time"

	"holdfast/durability"
	"holdfast/internal/broker"
	"holdfast/outbox"
	"holdfast/router"
)

// Inbound is one delivery from an upstream.
type Inbound struct {
	Message router.Message
	Routes  []router.Route
	// Park is a dead-letter reason. The message is parked, once for each of its
	// routes, instead of taking them.
	Park string
	// Unmatched parks a copy under the budget for unmatched deliveries.
	Unmatched bool
	// Resent is the DUP flag.
	Resent bool
}

// Receipt says what may be acknowledged, and when.
type Receipt struct {
	// Accepted is the length of the prefix of the batch that was handled.
	Accepted int
	// Refusal says why the rest found no room.
	Refusal error
	// Position covers all that the accepted messages caused.
	Position durability.Position

	lanes []laneEnd
}

type laneEnd struct {
	lane *outbox.Lane
	end  uint64
}

// WaitForDestinations returns once the accepted messages have left every outbox that they entered.
func (r Receipt) WaitForDestinations(ctx context.Context) error {
	for _, touched := range r.lanes {
		if err := touched.lane.WaitSettled(ctx, touched.end); err != nil {
			return err
		}
	}
	return nil
}

func (r *Receipt) touch(lane *outbox.Lane) {
	for i := range r.lanes {
		if r.lanes[i].lane == lane {
			r.lanes[i].end = lane.End()
			return
		}
	}
	r.lanes = append(r.lanes, laneEnd{lane, lane.End()})
}

// Deliver takes messages from a session, in order, until one finds no room. It
// never waits for room, and keeps no reference to the batch. An error means
// that the log has failed.
func (d *Dispatcher) Deliver(session string, batch []Inbound) (receipt Receipt, err error) {
	nowUnixMs := time.Now().UnixMilli()
	b := d.broker.Begin()
	delete(d.blocked, session)
	p := &d.scratch.passage
	for i := range batch {
		p.begin(d, b, session, &batch[i].Message)
		if p.message.ArrivedUnixMs == 0 {
			p.message.ArrivedUnixMs = nowUnixMs
		}
		if err = p.plan(&batch[i]); err == nil {
			err = p.apply(&receipt)
		}
		if wantsRoom(err) && p.message.QoS == 0 { // it will not be sent again
			countAll(p.routes, dropOverflow)
			err = nil
		}
		if err != nil {
			break
		}
		receipt.Accepted++
	}
	if wantsRoom(err) {
		d.block(session, err, p.message.Size())
		receipt.Refusal, err = err, nil
	}
	p.end()
	receipt.Position = b.Commit()
	return receipt, err
}

func wantsRoom(err error) bool {
	if err == nil {
		return false
	}
	_, full := errors.AsType[fullError](err)
	return full || errors.Is(err, durability.ErrFull) || errors.Is(err, outbox.ErrDeadLettersFull) || errors.Is(err, broker.ErrQueueFull)
}

// blockage is the last refusal of a session's message.
type blockage struct {
	cause        error
	at           time.Time
	messageBytes int
	letterBytes  int64
}

// brokerRetryDelay spaces the attempts on a limit of the broker's, which cannot be asked about.
const brokerRetryDelay = 2 * time.Second

func (d *Dispatcher) block(session string, cause error, messageBytes int) {
	if full, ok := errors.AsType[fullError](cause); ok {
		full.route.counts.rejected.Add(1)
	}
	d.blocked[session] = blockage{cause, time.Now(), messageBytes, d.letters.Stats().Bytes}
}

// HasRoom reports whether it is worth offering the session's refused message again.
func (d *Dispatcher) HasRoom(session string) bool {
	tx := d.log.Begin()
	defer tx.Commit()
	blocked, ok := d.blocked[session]
	full, laneIsFull := errors.AsType[fullError](blocked.cause)
	switch {
	case !ok:
		return true
	case laneIsFull:
		// Each attempt costs a reconnect, so wait for room for more than one message.
		lane := full.route.lane
		return lane.Len() == 0 || lane.Admits(blocked.messageBytes) && lane.Bytes() <= lane.Limits().MaxBytes/4*3
	case errors.Is(blocked.cause, outbox.ErrDeadLettersFull):
		return d.letters.Stats().Bytes < blocked.letterBytes
	case errors.Is(blocked.cause, durability.ErrFull):
		return tx.HasRoom(blocked.messageBytes)
	}
	return time.Since(blocked.at) >= brokerRetryDelay
}
