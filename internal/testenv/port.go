package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// Ports come from below the range that the kernel gives to outgoing
// connections, so that a killed server finds its port free when it returns.
const firstPort, portCount = 11000, 21000

// FreeAddress reserves a loopback TCP address until the test ends. The
// reservation is the UDP port of the same number, which other test processes see.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for range 1000 {
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(portCount))
		reservation, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = reservation.Close() })
		if probe, err := net.Listen("tcp", address); err == nil {
			_ = probe.Close()
			return address
		}
	}
	t.Fatal("found no free loopback port")
	return ""
}

// Port returns the port of a host:port address.
func Port(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

// Listening reports whether something accepts TCP connections at the address.
func Listening(address string) bool {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}
