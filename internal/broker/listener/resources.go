package listener

import (
	"crypto/tls"
	"math"
	"net"
	"syscall"

	"holdfast/internal/mqtt/wsdeflate"
)

// keptFiles are for the log, the stores, the listeners and the admin port.
const keptFiles = 40

// MaxSockets is how many sockets the open-file limit leaves for clients, beside so many
// other connections that the process makes.
func MaxSockets(others int) int {
	limit := openFileLimit()
	return max(limit-keptFiles-min(limit/32, 1024)-others, limit/4)
}

// MaxIdleAdminSockets is the admin port's part of what MaxSockets keeps back.
func MaxIdleAdminSockets() int { return 10 + min(openFileLimit()/64, 512) }

func openFileLimit() int {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return math.MaxInt32
	}
	return int(min(files.Cur, math.MaxInt32))
}

// MemoryBytes is what a connection's layers above TCP hold at their largest.
func MemoryBytes(conn net.Conn) int64 {
	const tlsBytes, webSocketBytes = 40 << 10, 16 << 10
	switch layer := conn.(type) {
	case *webSocketConn:
		if layer.compression.agreed() {
			return wsdeflate.MemoryBytes + webSocketBytes + MemoryBytes(layer.Conn)
		}
		return webSocketBytes + MemoryBytes(layer.Conn)
	case *tls.Conn, Relayed:
		return tlsBytes
	}
	return 0
}
