package broker

import (
	"net"

	"holdfast/internal/config"
)

// Admit takes over a connection that a listener has accepted. It does not block.
func (b *Broker) Admit(socket net.Conn, endpoint *config.Listener) { b.open(socket, endpoint) }
