package broker

import (
	"context"
	"errors"
	"net"
	"time"

	"holdfast/internal/broker/listener"
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
)

const (
	// spareSockets is how far past max_connections sockets are still read, so that they can be told why not.
	spareSockets = 1024
	// settleTimeout is how long a shutdown waits for clients to finish what is in flight.
	settleTimeout  = 3 * time.Second
	shutdownLinger = time.Second
)

// Serve accepts clients from l in the background, until Shutdown closes it.
// The listener must ride out passing faults itself, as a listener.Listener does.
func (b *Broker) Serve(l net.Listener, endpoint config.Listener) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopping {
		l.Close()
		return
	}
	b.listeners = append(b.listeners, l)
	b.running.Go(func() { b.accept(l, &endpoint) })
}

func (b *Broker) accept(l net.Listener, endpoint *config.Listener) {
	for {
		socket, err := l.Accept()
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				b.logger.Error("stopped accepting connections", "listener", endpoint.Address, "error", err)
			}
			return
		}
		b.open(socket, endpoint)
	}
}

func (b *Broker) open(socket net.Conn, endpoint *config.Listener) {
	c := newConn(b, socket, endpoint)
	b.mu.Lock()
	limits := b.settings
	welcome := !b.stopping && len(b.conns)-spareSockets < limits.MaxConnections
	if welcome {
		b.conns[c] = struct{}{}
		b.running.Add(1)
	} else {
		b.counters.closed[closedOverLimit]++
	}
	b.mu.Unlock()
	if !welcome {
		listener.Abort(socket)
		return
	}
	go func() {
		c.handshake(limits)
		go c.read() // on a new stack: the handshake has grown this one, and most clients then sit idle
	}()
}

// Shutdown stops accepting, lets clients finish the deliveries that are in
// flight, and disconnects them. It leaves the log open, and returns once
// nothing of the broker runs. A cancelled ctx cuts the waiting short.
func (b *Broker) Shutdown(ctx context.Context) error {
	b.mu.Lock()
	first, listeners := !b.stopping, b.listeners
	b.stopping, b.listeners = true, nil
	b.mu.Unlock()
	var err error
	for _, l := range listeners {
		err = errors.Join(err, l.Close())
	}
	if first {
		b.settle(ctx)
		b.disconnectAll()
	}
	b.running.Wait()
	if first {
		b.handOverEnded() // the clean sessions have just ended, and their queues are in memory
	}
	return err
}

func (b *Broker) settle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	tick := time.NewTicker(5 * time.Millisecond)
	defer tick.Stop()
	for !b.isSettled() {
		select {
		case <-tick.C:
		case <-b.log.Failed():
			return
		case <-ctx.Done():
			return
		}
	}
}

func (b *Broker) isSettled() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	settled := len(b.ended) == 0
	for c := range b.conns {
		if c.session != nil && !c.closing {
			c.wake()
			settled = settled && !c.pumping && c.window.count == 0 && c.unreleased == 0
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
	for _, s := range b.allSessions() {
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
