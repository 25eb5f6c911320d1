package listener

import (
	"crypto/tls"
	"errors"
	"net"
)

// Relayed is the connection of a client that dialled another member of the
// cluster, which has checked its certificate.
type Relayed interface {
	net.Conn
	// PeerName is what PeerName returned there.
	PeerName() string
	// MemberIsSilent reports whether that member has stopped answering. It does not block.
	MemberIsSilent() bool
}

// ErrRelayLost ends a Relayed connection whose member has gone. The client itself may be well.
var ErrRelayLost = errors.New("lost the member that the client dialled")

// CloseWrite tells the peer that nothing more will be sent, and leaves the connection open for reading.
func CloseWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Handshake does what the first Read would do before it came to MQTT, under the connection's deadline.
func Handshake(conn net.Conn) (err error) {
	switch layer := conn.(type) {
	case *webSocketConn:
		layer.upgrade.Do(layer.handshake)
		err = layer.upgradeErr
	case *tls.Conn:
		err = layer.Handshake()
	case *proxiedConn:
		_, err = layer.Read(nil)
	}
	return err
}
