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
type poisonDetector struct {
	// disconnects counts the connections in a row that ended with messages unconfirmed.
	disconnects int
	// confirmsToClear counts the confirmations still needed to forget the disconnects.
	confirmsToClear int
	// suspect was the oldest unconfirmed message at the last disconnect, and failedProbes counts the probes in a row that it ended.
	suspect      flight
	failedProbes int
	quiet        time.Duration
}

const (
	disconnectsBeforeProbe = 2
	failedProbesToPark     = 3
	minQuiet               = 100 * time.Millisecond
	promptHangUp           = 3 * time.Second
)

// disconnect describes a connection that the destination or the network ended.
type disconnect struct {
	sent, unconfirmed int
	oldest            flight
	// lifetime is measured from its start, sinceSend from the last write.
	lifetime, sinceSend time.Duration
	// blameless means that the link did not end by a hang-up.
	blameless bool
}

// probe reports whether the next connection is one, and how long it stays quiet.
func (d *poisonDetector) probe() (quiet time.Duration, ok bool) {
	return max(d.quiet, minQuiet), d.disconnects >= disconnectsBeforeProbe
}

func (d *poisonDetector) confirmed(messages int) {
	if d.confirmsToClear -= messages; d.confirmsToClear <= 0 {
		*d = poisonDetector{}
	}
}

// ended reports whether e.oldest is now known to drop the connection.
func (d *poisonDetector) ended(e disconnect) (isPoison bool) {
	if e.unconfirmed == 0 {
		*d = poisonDetector{}
		return false
	}
	_, wasProbe := d.probe()
	if e.oldest != d.suspect {
		d.suspect, d.failedProbes = e.oldest, 0
	}
	d.disconnects++
	d.confirmsToClear = max(d.confirmsToClear, e.unconfirmed)
	if !wasProbe || e.blameless || e.sent != 1 || e.sinceSend > promptHangUp+e.oldest.transferTime() {
		d.failedProbes, d.quiet = 0, 0
		return false
	}
	d.failedProbes++
	d.quiet = e.lifetime*3/2 + minQuiet
	if d.failedProbes < failedProbesToPark {
		return false
	}
	// Its neighbour may be no better, so the next connection is a probe too.
	*d = poisonDetector{disconnects: disconnectsBeforeProbe, confirmsToClear: 1}
	return true
}
