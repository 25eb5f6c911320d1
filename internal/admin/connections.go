package admin

import (
	"net"
	"net/http"
	"slices"
	"sync"
)

// idleConnections keeps those that ask for nothing from using up the process's file descriptors.
// The oldest give way, so a probe always gets through.
type idleConnections struct {
	max int

	mu    sync.Mutex
	conns []net.Conn // those with no request under way, the oldest first
}

// follow is an http.Server's ConnState.
func (c *idleConnections) follow(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conns = slices.DeleteFunc(c.conns, func(idle net.Conn) bool { return idle == conn })
	if state != http.StateNew && state != http.StateIdle {
		return
	}
	if c.conns = append(c.conns, conn); len(c.conns) > c.max {
		go c.conns[0].Close() // on TLS it may wait to say goodbye
		c.conns = slices.Delete(c.conns, 0, 1)
	}
}
