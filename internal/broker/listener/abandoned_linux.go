package listener

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// Abandoned reports whether the client has hung up, and sent its last bytes longer ago than the given time. It reads nothing.
func Abandoned(conn net.Conn, after time.Duration) (abandoned bool) {
	tcp, ok := socketOf(conn).(*net.TCPConn)
	if !ok {
		return false
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // a closed socket is for the next read to report
			info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
			abandoned = err == nil && info.State != unix.BPF_TCP_ESTABLISHED && time.Duration(info.Last_data_recv)*time.Millisecond > after
		})
	}
	return abandoned
}
