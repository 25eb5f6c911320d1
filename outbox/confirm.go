package outbox

import "time"

// collect applies the confirmations that have already arrived.
func (s *sender) collect() error {
	for {
		select {
		case confirms, open := <-s.link.Confirms():
			if err := s.receive(confirms, open); err != nil {
				return err
			}
		default:
			s.heldUp = 0
			return nil
		}
	}
}

func (s *sender) receive(confirms []Confirm, open bool) error {
	if !open {
		return errLinkEnded
	}
	s.apply(confirms)
	return nil
}

func (s *sender) apply(confirms []Confirm) {
	messages := 0
	for _, confirm := range confirms {
		switch f := s.answer(confirm.Token); {
		case f == nil:
		case f.step == stepSweep:
			s.sweep.unconfirmed--
		case f.step == stepRelease:
			s.completeExchange(f)
		default:
			if confirm.Outcome != Retry && confirm.Outcome != Failed || s.mqtt == nil {
				messages++
			}
			s.applyToMessage(f, confirm)
		}
	}
	s.endSamples()
	s.forgetAnswered()
	s.removeAccepted()
	s.widenProbe(messages)
}

func (s *sender) applyToMessage(f *flight, confirm Confirm) {
	lane := f.lane
	if s.traced != nil || s.options.Tracer.On() {
		s.traceConfirm(lane, confirm)
	}
	s.noteAnswer(f, confirm.Outcome)
	if confirm.Outcome == Accepted && f.exchange == nil {
		// If an earlier message is lost and sent again, this one has to follow it again,
		// or the destination would end up with the older of two retained values.
		if f.deferred = f.retain; !f.deferred {
			s.accept(f)
		}
		return
	}
	lane.sending.inFlight--
	if confirm.Outcome == Accepted || confirm.Outcome == Received {
		s.exchangeTaken(f, confirm.Outcome)
		lane.widenWindow()
		return
	}
	lane.landAhead(f, false)
	s.exchangeRefused(f)
	if confirm.Outcome == Refused {
		s.parkIndex(lane, f.index, Refusal{Reason: ReasonRefused, Detail: confirm.Reason})
		lane.widenWindow()
		return
	}
	s.pause(f.entryRef, confirm)
}

func (s *sender) accept(f *flight) {
	progress := &f.lane.sending
	progress.inFlight--
	// What overtook a refused message stays, to follow it again.
	overtook := progress.paused && f.index > progress.refused
	if stays := f.lane.landAhead(f, !overtook); !stays && !overtook {
		s.accepted = append(s.accepted, f.entryRef)
	}
	f.lane.widenWindow()
}

// removeAccepted commits the removals together with the changes to exchanges.
func (s *sender) removeAccepted() {
	if len(s.accepted) == 0 && len(s.changedLanes) == 0 {
		return
	}
	tx := s.options.Log.Begin()
	removed := s.accepted[:0]
	for _, ref := range s.accepted {
		if tx.Remove(ref.lane.queue, ref.index) {
			ref.lane.owed.settle(tx, ref.index)
			removed = append(removed, ref)
		}
	}
	s.saveExchanges(tx)
	tx.Commit()
	run := 0
	for i, ref := range removed {
		if run++; i == len(removed)-1 || removed[i+1].lane != ref.lane {
			ref.lane.poisoned = false
			ref.lane.forgetNewerRetained()
			ref.lane.countFate(Delivered, run)
			run = 0
		}
	}
	s.accepted = s.accepted[:0]
}

// forgetAnswered restarts the stall clock only if the oldest flight was
// answered, so one withheld confirmation cannot hide among many that arrive.
func (s *sender) forgetAnswered() {
	answered := 0
	for ; answered < len(s.flights) && s.flights[answered].answered; answered++ {
		if f := &s.flights[answered]; f.deferred {
			s.accept(f)
		}
	}
	if answered == 0 {
		return
	}
	s.flights, s.firstToken = s.flights[answered:], s.firstToken+uint64(answered)
	s.waitingSince, s.stalls, s.ping = time.Now(), 0, nil
	s.setStalled(false)
}
