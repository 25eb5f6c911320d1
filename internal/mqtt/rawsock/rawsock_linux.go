//go:build linux && !race

// Package rawsock reads and writes sockets that never block, without telling the scheduler.
// Told of a call that takes over 20 µs, as a send does, it moves the processor to another thread.
package rawsock

import (
	"syscall"
	"unsafe"
)

// Read is syscall.Read.
func Read(fd uintptr, b []byte) (int, error) { return transfer(syscall.SYS_READ, fd, b) }

// Write is syscall.Write.
func Write(fd uintptr, b []byte) (int, error) { return transfer(syscall.SYS_WRITE, fd, b) }

func transfer(call, fd uintptr, b []byte) (int, error) {
	count, _, errno := syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)))
	if errno != 0 {
		return -1, errno
	}
	return int(count), nil
}
