//go:build !linux

package listener

import (
	"net"
	"time"
)

// Abandoned needs Linux's TCP_INFO.
func Abandoned(net.Conn, time.Duration) bool { return false }
