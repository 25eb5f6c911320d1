package broker

import (
	"cmp"
	"slices"
	"time"

	"holdfast/internal/broker/listener"
)

// A transfer has stalled when so many reviews in a row saw no progress. Counting
// reviews rather than time blames no client for a pause of our own.
const (
	stallReviewInterval = 250 * time.Millisecond
	stallReviews        = 8
)

var (
	errStalledInput  = noMemory("the client stopped in the middle of a large packet, and others wait for its share of max_memory")
	errStalledOutput = noMemory("the client has stopped reading, and others wait for its share of max_memory")
)

// stallCount follows one direction of a connection. The broker's lock guards it.
type stallCount struct {
	progress uint64
	reviews  int
}

// observe takes a number that is 0 between transfers, and changes while one moves.
func (s *stallCount) observe(progress uint64) (reviews int) {
	if s.reviews++; progress == 0 || progress != s.progress {
		*s = stallCount{progress: progress}
	}
	return s.reviews
}

// watchStalls has housekeeping review the connections for as long as memory is short. It needs no lock.
func (b *Broker) watchStalls() {
	select {
	case b.memoryShort <- struct{}{}:
	default:
	}
}

func (b *Broker) isMemoryShort() bool {
	return b.reservations.waiting.Load() > 0 || b.reservations.outputIsOverShare()
}

func (b *Broker) stallLoop() {
	for {
		select {
		case <-b.stopped:
			return
		case <-b.memoryShort:
		}
		for b.isMemoryShort() {
			b.reviewStalls()
			select {
			case <-b.stopped:
				return
			case <-time.After(stallReviewInterval):
			}
		}
	}
}

// reviewStalls disconnects the clients that sit on memory which others need: a packet
// that is half read or half written cannot be dropped any other way. It takes the lock.
func (b *Broker) reviewStalls() {
	defer b.reservations.freed() // also for the uses that tell nobody when they shrink
	batch := b.Begin()
	defer batch.Commit()
	type deafClient struct {
		conn  *conn
		bytes int64
	}
	var deaf []deafClient
	var deafBytes int64
	for c := range b.conns {
		if c.inputStall.observe(c.reader.input.progress.Load()) >= stallReviews && b.reservations.waiting.Load() > 0 {
			c.close(batch, errStalledInput)
			_ = c.socket.SetReadDeadline(time.Now())
		}
		reviews := c.outputStall.observe(c.writer.progress.Load())
		if reviews > 0 {
			c.sender.releaseReservation() // it asks again when it can use one
		}
		if reviews >= stallReviews {
			held := c.writer.writingBytes.Load() + c.writer.out.memoryBytes()
			deaf, deafBytes = append(deaf, deafClient{c, held}), deafBytes+held
		}
		batch.yieldAfter(1)
	}
	limit := b.memory.Limit()
	if !b.reservations.outputIsOverShare() || b.reservations.waiting.Load() == 0 && b.memory.Used() <= limit {
		return
	}
	slices.SortFunc(deaf, func(x, y deafClient) int { return cmp.Compare(y.bytes, x.bytes) })
	for ; deafBytes > limit/5; deaf = deaf[1:] { // what is left of the share of outputs is enough for those who read
		deafBytes -= deaf[0].bytes
		deaf[0].conn.close(batch, errStalledOutput)
		go listener.Abort(deaf[0].conn.socket)
		batch.YieldIfDue()
	}
}
