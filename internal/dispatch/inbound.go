package dispatch

import (
	"context"
	"errors"
	"time"

	"holdfast/durability"
	"holdfast/internal/api"
	"holdfast/internal/api/clock"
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
	// Resent is the DUP flag. AfterSuback means that the connection had subscribed before it came.
	Resent, AfterSuback bool
	// PacketID is set at QoS 2. Partial means that the next Inbound is the same delivery.
	PacketID uint16
	Partial  bool
	// Copy is set for a retained value that its routes have had. Only its packet ID is recorded.
	Copy bool
	// Fetched is set for a retained value that came while the session was asking for them.
	Fetched bool
	// MayWait makes QoS 0 that finds no room a refusal like any other, and not a drop.
	MayWait bool
}

// Receipt says what may be acknowledged, and when.
type Receipt struct {
	// Accepted is the length of the prefix of the batch that was handled.
	Accepted int
	// Refusal says why the rest found no room.
	Refusal error
	// Position covers all that the accepted messages caused.
	Position durability.Position
	// MustSync means that Position has to be synced, whatever ack_after says.
	MustSync bool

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
	nowUnixMs := clock.NowUnixMs()
	b := d.broker.Begin()
	delete(d.blocked, session)
	source := d.source(b.Tx(), session)
	for i := range batch {
		if !batch[i].Copy { // a copy stays in the commit of its original
			b.YieldIfDue()
		}
		if err = d.deliverOne(b, source, &batch[i], nowUnixMs, &receipt); err != nil {
			break
		}
		receipt.Accepted++
	}
	if wantsRoom(err) {
		receipt.Refusal, err = err, nil
	}
	if receipt.Position = b.Commit(); receipt.MustSync {
		receipt.Position = d.log.End() // a repeat logs nothing, but the first may not be synced yet
	}
	return receipt, err
}

func (d *Dispatcher) deliverOne(b *broker.Batch, source *Source, in *Inbound, nowUnixMs int64, receipt *Receipt) error {
	if in.PacketID != 0 && source.isRepeat(b.Tx(), in) {
		receipt.MustSync = true
		for _, r := range d.resolve(b.Tx(), in.Routes) {
			if r.lane != nil {
				receipt.touch(r.lane) // the first may still be there
			}
		}
		return nil
	}
	if in.Copy {
		source.noteReceived(b.Tx(), in, d.resolve(b.Tx(), in.Routes))
		receipt.MustSync = receipt.MustSync || source.received.used
		return nil
	}
	session := source.name
	p := d.planner(b)
	defer p.reset()
	p.source, p.session, p.routes, p.parkAs = fromUpstream, session, d.resolve(b.Tx(), in.Routes), in.Park
	p.publisher.Resent, p.message, p.fetched, p.mayWait = in.Resent, in.Message, in.Fetched, in.MayWait
	if in.Unmatched {
		p.parkAs = outbox.ReasonUnmatched
	}
	if p.message.ArrivedUnixMs == 0 {
		p.message.ArrivedUnixMs = nowUnixMs
	}
	if d.tracer.On() {
		d.traceArrival(api.EventReceived, p.plan, "")
	}
	p.planMessage()
	err := d.apply(b, p.plan)
	if err != nil && d.tracer.On() {
		d.traceRefusal(p.plan, err)
	}
	switch {
	case err == nil:
		source.noteApplied(b.Tx(), in, p.plan)
		receipt.MustSync = receipt.MustSync || p.mustSync
		for i := range p.forms {
			for _, r := range p.forms[i].queued {
				receipt.touch(r.lane)
			}
		}
	case !wantsRoom(err):
	case p.message.QoS == 0 && !p.mayWait: // it will not be sent again
		for _, h := range p.hops {
			h.route.count(dropOverflow)
		}
		return nil
	default:
		d.block(session, err, p.plan, b.Tx())
	}
	return err
}

// noteApplied records what the source has to remember of a delivery, in the commit of its effects.
func (s *Source) noteApplied(tx *durability.Tx, in *Inbound, p *plan) {
	if p.message.Retain {
		s.noteLatest(tx, &p.message, p.mayBeParked())
	}
	if p.mustSync && !in.Partial {
		s.noteReceived(tx, in, p.routes)
	}
}

// resolve returns a slice that is valid until the next call.
func (d *Dispatcher) resolve(tx *durability.Tx, routes []router.Route) []*route {
	d.resolved = d.resolved[:0]
	for i := range routes {
		d.resolved = append(d.resolved, d.table.resolve(tx, &routes[i]))
	}
	return d.resolved
}

func wantsRoom(err error) bool {
	if err == nil {
		return false
	}
	_, full := errors.AsType[fullError](err)
	return full || errors.Is(err, durability.ErrFull) || errors.Is(err, outbox.ErrDeadLettersFull) || errors.Is(err, broker.ErrQueueFull)
}

// refusedDelivery is the last refusal of a session's message.
type refusedDelivery struct {
	cause error
	at    time.Time
	// messageBytes is the message's size, and logBytes the room that its plan needs in the log.
	messageBytes, logBytes int
	// letterBytes is the size of all the dead letters at the time.
	letterBytes int64
}

// brokerRetryDelay spaces the attempts on a limit of the broker's, which cannot be asked about.
const brokerRetryDelay = 2 * time.Second

func (d *Dispatcher) block(session string, cause error, p *plan, tx *durability.Tx) {
	if full, ok := errors.AsType[fullError](cause); ok {
		full.route.counts.rejected.Add(1)
	}
	d.blocked[session] = refusedDelivery{cause, time.Now(), p.message.Size(), p.logBytes(tx), d.letters.Stats().Bytes}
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
		return tx.HasRoom(blocked.logBytes)
	}
	return time.Since(blocked.at) >= brokerRetryDelay
}
