package broker

import "holdfast/router"

// Retained returns up to limit retained messages that match a filter, and how many match.
func (b *Broker) Retained(filter string, limit int) (messages []router.Message, total int) {
	values, _ := b.retainedNow(filter, true)
	for m := range values {
		if total++; len(messages) < limit {
			messages = append(messages, *m)
		}
	}
	return messages, total
}
