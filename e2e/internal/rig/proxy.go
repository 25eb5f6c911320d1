package rig

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"holdfast/internal/testenv"
)

const (
	segmentBytes  = 1460
	maxChunkBytes = 32 << 10
)

// Proxy is a bad link: a loopback TCP relay that can be cut, silenced or slowed,
// and that counts what it carries.
type Proxy struct {
	Address string

	target         string
	delay          atomic.Int64
	bytesPerSecond atomic.Int64
	accepted       atomic.Int64
	up, back       direction
	running        sync.WaitGroup

	mu           sync.Mutex
	down, silent bool
	repliesLost  bool
	relays       map[*relay]bool
}

// direction is one way of the link, over all connections.
type direction struct{ bytes, chunks atomic.Int64 }

type relay struct {
	near, far net.Conn
	// A relay that has lost bytes stays silent: a stream with a hole is no link fault.
	silent, repliesLost, requestsLost atomic.Bool
	// cut is closed by Cut, which loses what is in transit.
	cut chan struct{}
}

func (r *relay) passes(to net.Conn) bool {
	lost := &r.repliesLost
	if to == r.far {
		lost = &r.requestsLost
	}
	return !r.silent.Load() && !lost.Load()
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

// SetRate limits each direction of a connection; 0 is unlimited. What does not
// fit waits in a deep queue, as it does in a satellite or cellular modem.
func (p *Proxy) SetRate(bitsPerSecond int) { p.bytesPerSecond.Store(int64(bitsPerSecond / 8)) }

// Bytes counts what has been passed on to the target, and back from it.
func (p *Proxy) Bytes() (up, back int) { return int(p.up.bytes.Load()), int(p.back.bytes.Load()) }

// Writes counts the pieces passed on to the target. Small writes that are apart in time count one each.
func (p *Proxy) Writes() int { return int(p.up.chunks.Load()) }

// Cut closes the present connections.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for r := range p.relays {
		_, _ = r.near.Close(), r.far.Close()
		close(r.cut)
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

// SilenceRequests drops the bytes that the present connections send to the target.
func (p *Proxy) SilenceRequests() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for r := range p.relays {
		r.requestsLost.Store(true)
	}
}

// Mend is Up, and closes the connections that have lost bytes.
func (p *Proxy) Mend() {
	p.Up()
	p.mu.Lock()
	defer p.mu.Unlock()
	for r := range p.relays {
		if r.silent.Load() || r.repliesLost.Load() || r.requestsLost.Load() {
			_, _ = r.near.Close(), r.far.Close()
			close(r.cut)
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
	r := &relay{near: near, far: far, cut: make(chan struct{})}
	r.silent.Store(p.silent)
	r.repliesLost.Store(p.repliesLost)
	p.relays[r] = true
	p.accepted.Add(1)
	p.running.Go(func() { p.pump(r, near, far, &p.up) })
	p.running.Go(func() { p.pump(r, far, near, &p.back) })
}

func (p *Proxy) pump(r *relay, from, to net.Conn, carried *direction) {
	type chunk struct {
		due  time.Time
		data []byte
	}
	inTransit := make(chan chunk, 1024)
	p.running.Go(func() {
		defer close(inTransit)
		var sentAt time.Time // when the last byte so far has left this end
		for buffer := make([]byte, maxChunkBytes); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if now := time.Now(); sentAt.Before(now) {
				sentAt = now
			}
			rate, size := p.bytesPerSecond.Load(), n
			if rate > 0 {
				size = max(segmentBytes, int(rate/100))
			}
			for data := range slices.Chunk(bytes.Clone(buffer[:n]), size) {
				if rate > 0 {
					sentAt = sentAt.Add(time.Duration(len(data)) * time.Second / time.Duration(rate))
				}
				inTransit <- chunk{sentAt.Add(time.Duration(p.delay.Load())), data}
			}
		}
	})
	for c := range inTransit {
		select {
		case <-time.After(time.Until(c.due)):
		case <-r.cut:
			continue
		}
		if r.passes(to) {
			carried.bytes.Add(int64(len(c.data)))
			carried.chunks.Add(1)
			_, _ = to.Write(c.data)
		}
	}
	if r.passes(to) {
		_ = to.Close()
	}
}
