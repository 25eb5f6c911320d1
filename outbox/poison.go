package outbox

import "time"

// A poisonDetector tells a message that makes the destination hang up from a link
// that fails by itself. It does no I/O.
//
// After two connections in a row have ended with messages unconfirmed, the
// next is a probe: it stays quiet for a while, sends the oldest of them alone,
// and widens the window only as confirmations arrive. A probe counts against
// the message if the link outlives the quiet and ends soon after the send. Each
// quiet is longer than the whole probe before it, so a link that simply lives
// for a short time ends during one, which clears the message.
//
// A broker that hangs up with a complaint, such as 0x97, may only be busy. Then
// failed probes alternate with connections on which the suspect rests and other
// messages go first, and it is at fault only if those get through.
type poisonDetector struct {
	// disconnects counts the connections in a row that ended with messages unconfirmed.
	disconnects int
	// confirmsToClear counts the confirmations still needed to forget the disconnects.
	confirmsToClear int
	// suspect was the oldest unconfirmed message at the last disconnect, and failedProbes counts the probes in a row that it ended.
	suspect      entryRef
	failedProbes int
	quiet        time.Duration

	// resting is set for a connection on which the suspect rests, until it is answered.
	resting bool
	// passed is set once another message got through on that connection, and witnessed counts such connections.
	passed    bool
	witnessed int
	// lastPassed is when one last did, and shortestGap the least time between two, or 0.
	lastPassed  time.Time
	shortestGap time.Duration
	// unwitnessed counts the others, and probesOwed the probes to come before the next.
	unwitnessed, probesOwed int
	// witness is how far behind the suspect the message lies that goes in its place.
	witness uint64
}

const (
	disconnectsBeforeProbe = 2
	failedProbesToPark     = 3
	minQuiet               = 100 * time.Millisecond
	promptHangUp           = 3 * time.Second
	slowBytesPerSecond     = 16 << 10

	witnessesToPark   = 2
	minRest, maxRest  = 500 * time.Millisecond, 30 * time.Second
	maxComplaintQuiet = 2 * time.Second
	maxGapQuiet       = 8 * time.Second
	maxProbesOwed     = 3
)

// disconnect describes a connection that the destination or the network ended.
type disconnect struct {
	sent, unconfirmed int
	oldest            entryRef
	oldestBytes       int
	// lifetime is measured from its start, sinceSend from the last write.
	lifetime, sinceSend time.Duration
	// blameless means that the link did not end by a hang-up.
	blameless bool
	// complaint is the broker's reason, if that may be its own load.
	complaint string
}

// probe reports whether the next connection is one, and how long it stays quiet.
func (d *poisonDetector) probe() (quiet time.Duration, ok bool) {
	// A broker that limits the rate must have had as long for the suspect as it needed for the others.
	return max(d.quiet, minQuiet, min(d.shortestGap, maxGapQuiet)), d.disconnects >= disconnectsBeforeProbe
}

// rest is how long the suspect waits on a connection where it is resting. While
// nothing else is there to send, this keeps the link up for most of the time.
func (d *poisonDetector) rest() time.Duration { return min(minRest<<min(d.unwitnessed, 8), maxRest) }

func (d *poisonDetector) notePassed(now time.Time) {
	if gap := max(now.Sub(d.lastPassed), 1); !d.lastPassed.IsZero() && (d.shortestGap == 0 || gap < d.shortestGap) {
		d.shortestGap = gap
	}
	d.passed, d.lastPassed = true, now
}

func (d *poisonDetector) confirmed(messages int) {
	if d.resting {
		return
	}
	if d.confirmsToClear -= messages; d.confirmsToClear <= 0 {
		*d = poisonDetector{}
	}
}

// ended reports whether e.oldest is now known to drop the connection.
func (d *poisonDetector) ended(e disconnect) (isPoison bool) {
	if d.resting {
		d.endRest(e)
		return false
	}
	if e.unconfirmed == 0 {
		*d = poisonDetector{}
		return false
	}
	_, wasProbe := d.probe()
	if e.oldest != d.suspect {
		*d = poisonDetector{disconnects: d.disconnects, confirmsToClear: d.confirmsToClear, suspect: e.oldest, quiet: d.quiet}
	}
	d.disconnects++
	d.confirmsToClear = max(d.confirmsToClear, e.unconfirmed)
	if !wasProbe || e.blameless || e.sent != 1 || e.sinceSend > promptHangUp+time.Duration(e.oldestBytes)*time.Second/slowBytesPerSecond {
		d.failedProbes, d.quiet, d.witnessed = 0, 0, 0
		return false
	}
	d.failedProbes++
	d.quiet = e.lifetime*3/2 + minQuiet
	if e.complaint != "" {
		if d.quiet = min(d.quiet, maxComplaintQuiet); d.witnessed < witnessesToPark {
			d.probesOwed--
			d.resting, d.witness = d.probesOwed <= 0, max(d.witness, 1)
			return false
		}
	}
	if d.failedProbes < failedProbesToPark {
		return false
	}
	// Its neighbour may be no better, so the next connection is a probe too.
	*d = poisonDetector{disconnects: disconnectsBeforeProbe, confirmsToClear: 1}
	return true
}

func (d *poisonDetector) endRest(e disconnect) {
	passed := d.passed
	d.resting, d.passed = false, false
	if passed {
		d.witnessed++
		d.witness++
		return
	}
	d.unwitnessed++
	switch {
	case e.unconfirmed == 0 || e.oldest == d.suspect: // there was no other message to try
		d.resting = true
	case e.oldest.lane != d.suspect.lane && d.unwitnessed%4 == 0:
		// Each of two lanes may start with a bad message, and only the other may have a good one behind it.
		*d = poisonDetector{disconnects: d.disconnects, confirmsToClear: d.confirmsToClear, suspect: e.oldest}
	default:
		// A busy broker is mostly offered the suspect, so that the order is kept when it recovers.
		d.probesOwed, d.witness = min(d.unwitnessed, maxProbesOwed), fartherWitness(d.witness)
	}
}
