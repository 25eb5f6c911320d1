package broker

import (
	"context"
	"time"

	"holdfast/internal/mqtt"
)

const (
	// drainTimeout is how long a shutdown waits for clients to finish what is in flight.
	drainTimeout   = 3 * time.Second
	shutdownLinger = time.Second
)

// Shutdown admits no more, lets clients finish the deliveries that are in
// flight, and disconnects them. It leaves the log open, and returns once
// nothing of the broker runs. A cancelled ctx cuts the waiting short.
func (b *Broker) Shutdown(ctx context.Context) error {
	b.mu.Lock()
	first := !b.stopping
	b.stopping = true
	b.mu.Unlock()
	if first {
		b.drain(ctx)
		b.disconnectAll()
	}
	b.running.Wait()
	if first {
		b.handOverEnded() // the clean sessions have just ended, and their queues are in memory
	}
	return nil
}

// drain waits until the clients have finished what is in flight.
func (b *Broker) drain(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	tick := time.NewTicker(5 * time.Millisecond)
	defer tick.Stop()
	for !b.isDrained() {
		select {
		case <-tick.C:
		case <-b.log.Failed():
			return
		case <-ctx.Done():
			return
		}
	}
}

func (b *Broker) isDrained() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	settled := len(b.sessions.ended) == 0
	for c := range b.conns {
		if c.session != nil && !c.closing {
			c.writer.wake()
			settled = settled && !c.writer.running && c.sender.window.count == 0 && c.receiver.unreleased == 0
		}
	}
	return settled
}

func (b *Broker) disconnectAll() {
	batch := b.Begin()
	defer batch.Commit()
	close(b.stopped)
	for c := range b.conns {
		c.close(batch, refusal(mqtt.ServerShuttingDown, "the broker is shutting down"))
		c.lingerTimer.Reset(shutdownLinger)
	}
	if b.timers.timer != nil {
		b.timers.timer.Stop()
	}
}

func (b *Broker) isStopped() bool {
	select {
	case <-b.stopped:
		return true
	default:
		return false
	}
}
