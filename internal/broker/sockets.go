package broker

import (
	"container/list"
	"net"
	"time"

	"holdfast/internal/broker/listener"
	"holdfast/internal/config"
)

const (
	// maxSpareSockets is how far past the limit on clients sockets are still read, so that they can be told why not.
	maxSpareSockets = 1024
	// When no socket is left, a newcomer waits for one so long, or takes the place of one that has sent no CONNECT for so long.
	spareSocketWait = 200 * time.Millisecond
	silentSocketAge = 2 * time.Second
)

// sockets are the open ones that serve no client. The broker's lock guards it.
type sockets struct {
	// max bounds these and the connected clients together, by the open-file limit.
	max int
	// Each conn is in at most one list, the oldest first, and knows its place.
	greeting, leaving list.List
	// jammed is set from when a newcomer waited in vain until one is admitted. Meanwhile the others do not wait.
	jammed bool
}

// SetMaxSockets says how many file descriptors clients may have. It disconnects nobody.
func (b *Broker) SetMaxSockets(count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sockets.max = count
}

func (s *sockets) spare() int { return min(max(s.max/8, 2), maxSpareSockets) }

// maxClients is what the open-file limit allows.
func (s *sockets) maxClients() int { return s.max - s.spare() }

// move puts a connection at the end of a list, or with nil in none.
func (s *sockets) move(c *conn, to *list.List) {
	if c.place != nil {
		s.greeting.Remove(c.place) // only the list that has it acts
		s.leaving.Remove(c.place)
		c.place = nil
	}
	if to != nil {
		c.place, c.placedAt = to.PushBack(c), time.Now()
	}
}

// Admit serves one client in the background, as if it had connected to the endpoint, which must
// not change afterwards. The broker closes the socket. Admit may wait a moment if none is free.
func (b *Broker) Admit(socket net.Conn, endpoint *config.Listener) {
	c := newConn(b, socket, endpoint)
	limits, displaced := b.register(c)
	if displaced != nil {
		listener.Abort(displaced.socket)
	}
	if limits == nil {
		listener.Abort(socket)
		return
	}
	go func() {
		(&handshake{c, limits}).run()
		go c.reader.readLoop() // on a new stack: the handshake has grown this one, and most clients then sit idle
	}()
}

// register returns nil settings if there is no room for the connection. It takes the lock.
func (b *Broker) register(c *conn) (limits *settings, displaced *conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for began := time.Now(); !b.stopping && !c.inProcess() && !b.hasSocketRoom(); {
		if displaced = b.sockets.dispensable(); displaced != nil {
			b.sockets.move(displaced, nil)
			break
		}
		if b.sockets.jammed = b.sockets.jammed || time.Since(began) >= spareSocketWait; b.sockets.jammed {
			b.counters.closed[closedOverLimit]++
			return nil, nil
		}
		b.mu.Unlock()
		time.Sleep(time.Millisecond)
		b.mu.Lock()
	}
	if b.stopping {
		b.counters.closed[closedByShutdown]++
		return nil, nil
	}
	b.sockets.jammed, b.conns[c] = false, struct{}{}
	b.sockets.move(c, &b.sockets.greeting)
	c.measureSocket()
	b.running.Add(1)
	return b.settings, displaced
}

func (b *Broker) hasSocketRoom() bool {
	const fewSockets = 64
	others := b.sockets.greeting.Len() + b.sockets.leaving.Len()
	return b.connected+others < b.sockets.max && b.connected+others-maxSpareSockets < b.settings.MaxConnections &&
		(others < fewSockets || b.admitsTransient(connBytes))
}

// dispensable finds a socket that has been told its last, or has had its chance.
func (s *sockets) dispensable() *conn {
	for e := s.leaving.Front(); e != nil; e = e.Next() {
		if c := e.Value.(*conn); c.halvesDone.Load() > 0 || time.Since(c.placedAt) >= spareSocketWait {
			return c
		}
	}
	if e := s.greeting.Front(); e != nil && time.Since(e.Value.(*conn).placedAt) >= silentSocketAge {
		return e.Value.(*conn)
	}
	return nil
}
