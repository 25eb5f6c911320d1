package broker

// SetClockOffset follows a step of the wall clock, in the log and in the
// sessions, in one commit. See durability.Tx.SetClockOffset.
func (b *Broker) SetClockOffset(offsetMs, sinceUnixMs int64) {
	batch := b.Begin()
	defer batch.Commit()
	byMs := offsetMs - batch.tx.ClockOffsetMs()
	if byMs == 0 {
		return
	}
	batch.tx.SetClockOffset(offsetMs, sinceUnixMs)
	b.retained.dueUnixMs = 0
	var older []*session
	for _, s := range b.sessions.all() {
		switch {
		case s.leftUnixMs == 0:
		case sinceUnixMs <= s.leftUnixMs && s.leftUnixMs <= batch.nowUnixMs:
			s.save(batch)
		default:
			s.shift(-byMs)
			older = append(older, s)
		}
	}
	for _, s := range older {
		s.advance(batch)
	}
}

func (r *sessionRecord) shift(byMs int64) {
	if r.leftUnixMs != 0 {
		r.leftUnixMs += byMs
	}
}
