package rig

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"holdfast/internal/testenv"
)

// Proxy is a bad link: a loopback TCP relay that can be cut, silenced or slowed.
type Proxy struct {
	Address string

	target   string
	delay    atomic.Int64
	accepted atomic.Int64
	running  sync.WaitGroup

	mu           sync.Mutex
	down, silent bool
	repliesLost  bool
	relays       map[*relay]bool
}

type relay struct {
	near, far net.Conn
	// A relay that has lost bytes stays silent: a stream with a hole is no link fault.
	silent, repliesLost atomic.Bool
}

// StartProxy relays to the target until the test ends.
func StartProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	p := &Proxy{Address: testenv.FreeAddress(t), target: target, relays: map[*relay]bool{}}
	listener, err := net.Listen("tcp", p.Address)
	if err != nil {
		t.Fatal(err)
	}
	p.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			p.admit(conn)
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.Down()
		p.running.Wait()
	})
	return p
}

// URL returns the proxy's mqtt:// URL.
func (p *Proxy) URL() string { return "mqtt://" + p.Address }

// Connections counts the connections relayed so far.
func (p *Proxy) Connections() int { return int(p.accepted.Load()) }

// SetDelay holds bytes back for this long in each direction.
func (p *Proxy) SetDelay(delay time.Duration) { p.delay.Store(int64(delay)) }

// Cut closes the present connections.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for r := range p.relays {
		_, _ = r.near.Close(), r.far.Close()
	}
	clear(p.relays)
}

// Down closes the present connections, and new ones until Up.
func (p *Proxy) Down() {
	p.mu.Lock()
	p.down = true
	p.mu.Unlock()
	p.Cut()
}

// Silence drops all bytes without closing anything. Up lets new connections work.
func (p *Proxy) Silence() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.silent = true
	for r := range p.relays {
		r.silent.Store(true)
	}
}

// SilenceReplies is Silence for the bytes that the target sends.
func (p *Proxy) SilenceReplies() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.repliesLost = true
	for r := range p.relays {
		r.repliesLost.Store(true)
	}
}

// Mend is Up, and closes the connections that have lost bytes.
func (p *Proxy) Mend() {
	p.Up()
	p.mu.Lock()
	defer p.mu.Unlock()
	for r := range p.relays {
		if r.silent.Load() || r.repliesLost.Load() {
			_, _ = r.near.Close(), r.far.Close()
			delete(p.relays, r)
		}
	}
}

// Up ends Down and Silence.
func (p *Proxy) Up() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down, p.silent, p.repliesLost = false, false, false
}

func (p *Proxy) admit(near net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.down {
		_ = near.Close()
		return
	}
	far, err := net.Dial("tcp", p.target)
	if err != nil {
		_ = near.Close()
		return
	}
	r := &relay{near: near, far: far}
	r.silent.Store(p.silent)
	r.repliesLost.Store(p.repliesLost)
	p.relays[r] = true
	p.accepted.Add(1)
	p.running.Go(func() { p.pump(r, near, far) })
	p.running.Go(func() { p.pump(r, far, near) })
}

func (p *Proxy) pump(r *relay, from, to net.Conn) {
	type chunk struct {
		due  time.Time
		data []byte
	}
	inTransit := make(chan chunk, 1024)
	p.running.Go(func() {
		defer close(inTransit)
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			inTransit <- chunk{time.Now().Add(time.Duration(p.delay.Load())), bytes.Clone(buffer[:n])}
		}
	})
	passes := func() bool { return !r.silent.Load() && (to == r.far || !r.repliesLost.Load()) }
	for c := range inTransit {
		time.Sleep(time.Until(c.due))
		if passes() {
			_, _ = to.Write(c.data)
		}
	}
	if passes() {
		_ = to.Close()
	}
}
