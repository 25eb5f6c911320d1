package link

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// socket is the TCP connection under TLS and WebSocket. It asks mayWrite before
// every system call, so a process that froze in the middle of a write adds
// nothing when it wakes, and it notes when bytes last moved.
type socket struct {
	net.Conn
	closeWrite   func() error
	raw          syscall.RawConn
	mayWrite     func() error
	stallTimeout time.Duration
	// writing keeps a WebSocket's control frame out of the middle of another write.
	writing sync.Mutex

	opened time.Time
	// Both are nanoseconds since opened, on the monotonic clock. They are
	// independent: a stale value of either only moves a ping by one tick.
	lastReceived, lastSent atomic.Int64
	holds                  holds
}

func newSocket(conn *net.TCPConn, o *Options) (*socket, error) {
	raw, err := conn.SyscallConn()
	return &socket{
		Conn: conn, closeWrite: conn.CloseWrite, raw: raw,
		mayWrite: o.MayWrite, stallTimeout: o.Timeout, opened: time.Now(),
	}, err
}

func (s *socket) age() time.Duration { return time.Since(s.opened) }

func (s *socket) Read(p []byte) (int, error) {
	count, err := s.Conn.Read(p)
	if count > 0 {
		s.lastReceived.Store(int64(s.age()))
	}
	return count, err
}

func (s *socket) Write(p []byte) (written int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	for written < len(p) && err == nil {
		var count int
		count, err = s.writeSome(p[written:])
		written += count
		// A broker that cannot write to us may stop reading too.
		if errors.Is(err, os.ErrDeadlineExceeded) && s.age()-s.heldUntil() < s.stallTimeout {
			err = nil
		}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("the broker has taken no data for %s: %w", s.stallTimeout, err)
	}
	return written, err
}

func (s *socket) writeSome(p []byte) (count int, err error) {
	if err := s.SetWriteDeadline(time.Now().Add(s.stallTimeout)); err != nil {
		return 0, err
	}
	waited := false
	waitErr := s.raw.Write(func(fd uintptr) (done bool) {
		if err = s.mayWrite(); err != nil {
			return true
		}
		count, err = syscall.Write(int(fd), p)
		full := errors.Is(err, syscall.EAGAIN)
		waited = waited || full
		return !full
	})
	switch {
	case waitErr != nil:
		return 0, waitErr
	case errors.Is(err, syscall.EINTR):
		return 0, nil
	case err != nil:
		return 0, err
	}
	now := int64(s.age())
	s.lastSent.Store(now)
	if waited { // only the peer can make room in a full socket, so a slow upload is not silence
		s.lastReceived.Store(now)
	}
	return count, nil
}
