//go:build !linux || race

// Package rawsock reads and writes sockets that never block. Other systems have no
// stable raw calls, and the race detector needs to see these.
package rawsock

import "syscall"

// Read is syscall.Read.
func Read(fd uintptr, b []byte) (int, error) { return syscall.Read(int(fd), b) }

// Write is syscall.Write.
func Write(fd uintptr, b []byte) (int, error) { return syscall.Write(int(fd), b) }
