package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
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
		port := firstPort + rand.IntN(portCount)
		address := fmt.Sprintf("127.0.0.1:%d", port)
		reservation, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = reservation.Close() })
		if canBind(port) {
			return address
		}
	}
	t.Fatal("found no free loopback port")
	return ""
}

// canBind keeps forks out while its probe is open, since a child would hold the port until its exec.
func canBind(port int) bool {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	probe, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer func() { _ = syscall.Close(probe) }()
	return syscall.Bind(probe, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}) == nil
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
