package outbox

import "time"

// An inquest tells a message that makes the destination hang up from a link
// that fails by itself. It does no I/O.
//
// After two connections in a row have ended with messages unconfirmed, the
// next is a trial: it stays quiet for a while, sends the oldest of them alone,
// and widens the window only as confirmations arrive. A trial counts against
// the message if the link outlives the quiet and ends soon after the send. Each
// quiet is longer than the whole trial before it, so a link that simply lives
// for a short time ends during one, which clears the message.
type inquest struct {
	cuts int
	// doubtful counts the confirmations still needed to forget the cuts.
	doubtful int
	suspect  flight
	strikes  int
	quiet    time.Duration
}

const (
	cutsBeforeTrial  = 2
	strikesToConvict = 3
	leastQuiet       = 100 * time.Millisecond
	promptHangUp     = 3 * time.Second
)

// ending describes a connection that the destination or the network ended.
type ending struct {
	sent, unconfirmed int
	oldest            flight
	// lifetime is measured from its start, sinceSend from the last write.
	lifetime, sinceSend time.Duration
	// blameless means that the link did not end by a hang-up.
	blameless bool
}

// trial reports whether the next connection is one, and how long it stays quiet.
func (q *inquest) trial() (quiet time.Duration, ok bool) {
	return max(q.quiet, leastQuiet), q.cuts >= cutsBeforeTrial
}

func (q *inquest) confirmed(messages int) {
	if q.doubtful -= messages; q.doubtful <= 0 {
		*q = inquest{}
	}
}

// ended reports whether e.oldest is now known to drop the connection.
func (q *inquest) ended(e ending) (convicted bool) {
	if e.unconfirmed == 0 {
		*q = inquest{}
		return false
	}
	_, wasTrial := q.trial()
	if e.oldest != q.suspect {
		q.suspect, q.strikes = e.oldest, 0
	}
	q.cuts++
	q.doubtful = max(q.doubtful, e.unconfirmed)
	if !wasTrial || e.blameless || e.sent != 1 || e.sinceSend > promptHangUp+e.oldest.transferTime() {
		q.strikes, q.quiet = 0, 0
		return false
	}
	q.strikes++
	q.quiet = e.lifetime*3/2 + leastQuiet
	if q.strikes < strikesToConvict {
		return false
	}
	// Its neighbour may be no better, so the next connection is a trial too.
	*q = inquest{cuts: cutsBeforeTrial, doubtful: 1}
	return true
}
