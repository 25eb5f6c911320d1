package broker

// SetClockOffset follows a step of the wall clock. The log's times and the sessions' change in
// one commit, or a crash would expire those left behind. See durability.Tx.SetClockOffset.
func (b *Broker) SetClockOffset(offsetMs, sinceUnixMs int64) {
	batch := b.Begin()
	defer batch.Commit()
	byMs := offsetMs - batch.tx.ClockOffsetMs()
	if byMs == 0 {
		return
	}
	batch.tx.SetClockOffset(offsetMs, sinceUnixMs)
	b.retained.dueUnixMs = 0
	sinceStart := timeSpan{sinceUnixMs - 1, batch.nowUnixMs}
	var older []*session
	for _, s := range b.sessions.all() {
		for _, f := range s.feeds {
			if sinceStart.has(f.subscribedUnixMs) {
				s.saveFeed(batch, f)
			} else {
				f.subscribedUnixMs -= byMs
			}
		}
		switch {
		case s.leftUnixMs == 0, s.graceUnixMs != 0: // the log has no time for it
		case sinceStart.has(s.leftUnixMs):
			s.save(batch)
		default:
			s.shift(-byMs)
			older = append(older, s)
		}
	}
	for _, s := range older {
		if batch.YieldIfDue(); s.conn == nil && !s.ended {
			s.advance(batch)
		}
	}
}

func (r *sessionRecord) shift(byMs int64) {
	if r.leftUnixMs != 0 {
		r.leftUnixMs += byMs
	}
}
