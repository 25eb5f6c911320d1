package broker

import (
	"context"
	"net"
	"time"

	"holdfast/internal/broker/listener"
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
)

const (
	// spareSockets is how far past max_connections sockets are still read, so that they can be told why not.
	spareSockets = 1024
	// drainTimeout is how long a shutdown waits for clients to finish what is in flight.
	drainTimeout   = 3 * time.Second
	shutdownLinger = time.Second
)

// Admit serves one client in the background, as if it had connected to the endpoint,
// which must not change afterwards. The broker closes the socket.
func (b *Broker) Admit(socket net.Conn, endpoint *config.Listener) {
	c := newConn(b, socket, endpoint)
	b.mu.Lock()
	limits := b.settings
	admitted := !b.stopping && len(b.conns)-spareSockets < limits.MaxConnections
	if admitted {
		b.conns[c] = struct{}{}
		b.running.Add(1)
	} else {
		b.counters.closed[closedOverLimit]++
	}
	b.mu.Unlock()
	if !admitted {
		listener.Abort(socket)
		return
	}
	go func() {
		(&handshake{c, limits}).run()
		go c.reader.readLoop() // on a new stack: the handshake has grown this one, and most clients then sit idle
	}()
}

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
	for _, s := range b.sessions.all() {
		s.stopTimer()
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
