package broker

import (
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
)

// perSlice is how many connections, messages or values an operator's request handles under the lock at a time.
const perSlice = 512

// DisconnectListener ends the connections that were admitted with this very endpoint. Their sessions stay.
func (b *Broker) DisconnectListener(endpoint *config.Listener) {
	var leaving []*conn
	b.mu.Lock()
	for c := range b.conns {
		if c.endpoint == endpoint {
			leaving = append(leaving, c)
		}
	}
	b.mu.Unlock()
	b.inSlices(len(leaving), func(batch *Batch, i int) {
		leaving[i].close(batch, refusal(mqtt.AdministrativeAction, "a reload removed or changed the listener"))
	})
}

// inSlices does many small things, and lets others have the lock in between.
func (b *Broker) inSlices(count int, do func(batch *Batch, i int)) {
	for i := 0; i < count; {
		batch := b.Begin()
		for end := min(i+perSlice, count); i < end; i++ {
			do(batch, i)
		}
		batch.Commit()
	}
}
