package outbox

import (
	"fmt"
	"slices"
	"time"
)

// Trouble says why messages are held up although the destination can be
// reached, and what to do. Both are empty if nothing is wrong.
func (o *Outbox) Trouble() (reason, advice string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.suspectAdvice != "" && o.Len() > 0 {
		return "suspect_message", o.suspectAdvice
	}
	if o.stalled && o.Len() > 0 {
		return "publish_stalled", "a queued message got no acknowledgement (PUBACK) within publish_timeout; the messages stay queued and are sent again on the next connection; check the destination's health"
	}
	for _, lane := range o.Lanes() {
		if lane.Len() > 0 && lane.troubleReason != "" {
			return lane.troubleReason, "route " + lane.route + ": " + lane.troubleAdvice
		}
	}
	if advice := o.fallbackAdvice(); advice != "" {
		return "at_least_once", advice
	}
	return "", ""
}

// Warnings are what an operator should know even while the session has another trouble, or none.
func (o *Outbox) Warnings() (warnings []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.suspectAdvice != "" && o.Len() > 0 {
		warnings = append(warnings, o.suspectAdvice)
	}
	if advice := o.fallbackAdvice(); advice != "" {
		warnings = append(warnings, advice)
	}
	if messages, ok := o.foundLimit.at(time.Now()); ok && o.settings.Load().MaxInFlight == 0 {
		warnings = append(warnings, fmt.Sprintf(
			"the broker dropped messages with more in flight, so the window is now %d; set max_inflight to its limit to spare the search", messages))
	}
	return warnings
}

// fallbackAdvice needs mu.
func (o *Outbox) fallbackAdvice() string {
	affected := func(l *Lane) bool { return l.policy.Load().ExactlyOnce || len(l.exchanges) > 0 }
	if o.fallbackCause == "" || !slices.ContainsFunc(o.Lanes(), affected) {
		return ""
	}
	return "exactly_once routes deliver at least once, because " + o.fallbackCause + "; possible copies are counted as in_doubt"
}

// describe names a queued message for people.
func (r entryRef) describe() string {
	entry, _ := r.lane.peek(r.index)
	if entry == nil {
		return "a message"
	}
	return fmt.Sprintf("the message on %.200q (%d bytes)", entry.Message.Topic, len(entry.Message.Payload))
}
