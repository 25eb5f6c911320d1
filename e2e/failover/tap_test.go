package failover

import (
	"io"
	"net"
	"sync"
	"testing"
)

// tap stands in front of the upstream and notices two owners at work: bytes on
// one connection after a later one has opened. It hides the broker's closing of
// a connection, so a deposed owner gets no hint from it, and is free to write.
type tap struct {
	t   *testing.T
	url string

	mu     sync.Mutex
	opened int
	closed int
	// late counts the bytes written on a connection that was no longer the newest.
	late int
	// overlaps counts the connections opened while an earlier one was still open.
	overlaps int
}

func startTap(t *testing.T, target string) *tap {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &tap{t: t, url: "mqtt://" + listener.Addr().String()}
	var running sync.WaitGroup
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { p.relay(near, target) })
		}
	})
	t.Cleanup(func() { // after the hosts' own, which closes their connections
		_ = listener.Close()
		running.Wait()
	})
	return p
}

func (p *tap) relay(near net.Conn, target string) {
	defer near.Close()
	far, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer far.Close()
	go func() { _, _ = io.Copy(near, far) }()

	p.mu.Lock()
	p.overlaps += min(1, p.opened-p.closed)
	p.opened++
	number := p.opened
	p.mu.Unlock()
	for buffer := make([]byte, 32<<10); err == nil; {
		var n int
		n, err = near.Read(buffer)
		p.mu.Lock()
		if number < p.opened {
			p.late += n
		}
		if err != nil {
			p.closed++
		}
		p.mu.Unlock()
		_, _ = far.Write(buffer[:n])
	}
}

func (p *tap) connections() (opened, overlaps int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.opened, p.overlaps
}

func (p *tap) expectOneAtATime() {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.late > 0 {
		p.t.Errorf("a former owner wrote %d bytes after its successor had connected", p.late)
	}
}
