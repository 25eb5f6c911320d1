package broker

import (
	"container/heap"
	"time"
)

// sessionTimers are the absent sessions that have a will or an expiry ahead, soonest
// first. They share one timer, so that sessions which expire together take turns
// with the clients instead of crowding the lock. The broker's lock guards it.
type sessionTimers struct {
	sessions []*session // a heap; each has its place + 1 in session.timerPlace
	timer    *time.Timer
	running  bool // onSessionTimer is at work, and will set the timer when it is done
}

func (t *sessionTimers) Len() int           { return len(t.sessions) }
func (t *sessionTimers) Less(i, j int) bool { return t.sessions[i].dueUnixMs < t.sessions[j].dueUnixMs }

func (t *sessionTimers) Swap(i, j int) {
	t.sessions[i], t.sessions[j] = t.sessions[j], t.sessions[i]
	t.sessions[i].timerPlace, t.sessions[j].timerPlace = i+1, j+1
}

func (t *sessionTimers) Push(s any) {
	t.sessions = append(t.sessions, s.(*session))
	s.(*session).timerPlace = len(t.sessions)
}

func (t *sessionTimers) Pop() any {
	last := len(t.sessions) - 1
	s := t.sessions[last]
	t.sessions[last], t.sessions, s.timerPlace = nil, t.sessions[:last], 0
	return s
}

// setTimer has advance called at a time, unless that is never. The session has no timer yet.
func (s *session) setTimer(batch *Batch, dueUnixMs int64) {
	if dueUnixMs == never {
		return
	}
	s.dueUnixMs = dueUnixMs
	if heap.Push(&batch.broker.timers, s); s.timerPlace == 1 {
		batch.broker.armSessionTimer(batch)
	}
}

func (s *session) stopTimer(b *Broker) {
	if s.timerPlace != 0 {
		heap.Remove(&b.timers, s.timerPlace-1)
	}
}

func (b *Broker) armSessionTimer(batch *Batch) {
	t := &b.timers
	if t.running || len(t.sessions) == 0 || b.isStopped() {
		return
	}
	// Timers stand still while the machine sleeps, so look again now and then.
	wait := time.Duration(min(t.sessions[0].dueUnixMs-batch.nowUnixMs, time.Minute.Milliseconds())) * time.Millisecond
	if t.timer == nil {
		t.timer = time.AfterFunc(wait, b.onSessionTimer)
	} else {
		t.timer.Reset(wait)
	}
}

func (b *Broker) onSessionTimer() {
	if b.isStopped() {
		return
	}
	batch, t := b.Begin(), &b.timers
	defer batch.Commit()
	if t.running {
		return
	}
	for t.running = true; len(t.sessions) > 0 && t.sessions[0].dueUnixMs <= batch.nowUnixMs && !b.isStopped(); batch.YieldIfDue() {
		t.sessions[0].advance(batch)
	}
	t.running = false
	b.armSessionTimer(batch)
}
