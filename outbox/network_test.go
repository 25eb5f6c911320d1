package outbox

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"holdfast/durability"
	"holdfast/internal/files/faultfs"
	"holdfast/router"
)

// broker models an MQTT broker with one persistent session, behind a link with a rate and a delay.
type broker struct {
	t *testing.T
	// window is its Receive Maximum; 0 is a broker that announces none.
	window         int
	noQoS2         bool
	bytesPerSecond int // 0 is unlimited
	oneWay         time.Duration
	// ackDelay holds back every answer but that to a ping.
	ackDelay time.Duration
	// onRelease passes a QoS 2 message on at PUBREL, as Mosquitto does, instead of at PUBLISH.
	onRelease bool
	// judge, if set, sees each PUBLISH and PUBREL first; the latter has no topic.
	judge func(w *wire, m *router.Message) verdict
	// failingWrite, unless 0, counts down to the write that finds its connection ended. Set it between connections.
	failingWrite int

	mu         sync.Mutex
	hasSession bool
	held       map[uint16]router.Message
	got        []arrival
	retained   map[string]string
}

type arrival struct {
	router.Message
	at time.Time
}

type verdict struct {
	outcome        Outcome
	ignore, hangUp bool
	complaint      string
}

func (b *broker) pass(m router.Message) {
	if b.got = append(b.got, arrival{m, time.Now()}); m.Retain {
		b.retained[m.Topic] = string(m.Payload)
	}
}

func (b *broker) arrivals() []arrival {
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.got)
}

func (b *broker) payloads() (payloads []string) {
	for _, a := range b.arrivals() {
		payloads = append(payloads, string(a.Payload))
	}
	return payloads
}

func (b *broker) loseSession() { b.hasSession, b.held = false, nil }

// wire is one connection to a broker, and an MQTTLink.
type wire struct {
	*broker
	ctx    context.Context
	cancel context.CancelFunc
	// buffer and freeAt belong to Serve's goroutine.
	buffer   []func()
	sizes    []int
	freeAt   time.Time
	up, down chan timed
	confirms chan []Confirm
	done     chan struct{}
	err      error

	// Guarded by broker.mu.
	unanswered, peak int
	complaint        string
	lastReceived     time.Time
}

type timed struct {
	at time.Time
	do func()
}

// connect serves a new connection until it is cut or Serve gives it up.
func (f *fixture) connect(b *broker) *wire {
	w := &wire{broker: b, up: make(chan timed, 1<<14), down: make(chan timed, 1<<14), confirms: make(chan []Confirm, 1<<14), done: make(chan struct{})}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.err = f.Connected("broker", b.hasSession)
	if b.hasSession, w.lastReceived = true, time.Now(); b.held == nil {
		b.held = map[uint16]router.Message{}
	}
	if b.retained == nil {
		b.retained = map[string]string{}
	}
	var carrying sync.WaitGroup
	carrying.Go(func() { w.carry(w.up) })
	carrying.Go(func() {
		w.carry(w.down)
		close(w.confirms)
	})
	go func() {
		defer close(w.done)
		if w.err == nil {
			w.err = f.Serve(context.Background(), w)
		}
		w.cancel()
		carrying.Wait()
	}()
	f.t.Cleanup(w.cut)
	synctest.Wait()
	return w
}

// drain reconnects until the outbox is empty or the time is up, and returns the number of connections.
func (f *fixture) drain(b *broker, limit time.Duration) (connections int) {
	for deadline := time.Now().Add(limit); f.Len() > 0 && time.Now().Before(deadline); connections++ {
		w := f.connect(b)
		for w.ctx.Err() == nil && f.Len() > 0 && time.Now().Before(deadline) {
			time.Sleep(50 * time.Millisecond)
		}
		w.cut()
		time.Sleep(100 * time.Millisecond)
	}
	return connections
}

func (w *wire) cut() {
	w.cancel()
	<-w.done
}

func (w *wire) carry(packets <-chan timed) {
	for {
		select {
		case packet := <-packets:
			if wait := time.Until(packet.at); wait > 0 {
				select {
				case <-time.After(wait):
				case <-w.ctx.Done():
				}
			}
			w.mu.Lock()
			if w.ctx.Err() == nil {
				packet.do()
			}
			w.mu.Unlock()
		case <-w.ctx.Done():
			return
		}
	}
}

func (w *wire) write(bytes int, arrive func()) error {
	if w.failingWrite--; w.failingWrite == 0 {
		w.cancel()
	}
	w.buffer, w.sizes = append(w.buffer, arrive), append(w.sizes, bytes)
	return w.ctx.Err()
}

func (w *wire) Flush() error {
	for i, arrive := range w.buffer {
		if now := time.Now(); w.freeAt.Before(now) {
			w.freeAt = now
		}
		if w.bytesPerSecond > 0 {
			w.freeAt = w.freeAt.Add(time.Duration(w.sizes[i]) * time.Second / time.Duration(w.bytesPerSecond))
		}
		w.up <- timed{w.freeAt.Add(w.oneWay), arrive}
	}
	w.buffer, w.sizes = nil, nil
	return w.ctx.Err()
}

func (w *wire) answer(token uint64, outcome Outcome) {
	w.unanswered++
	w.peak = max(w.peak, w.unanswered)
	w.down <- timed{time.Now().Add(w.oneWay + w.ackDelay), func() {
		w.unanswered--
		w.lastReceived = time.Now()
		w.confirms <- []Confirm{{Token: token, Outcome: outcome, Reason: "because"}}
	}}
}

// admits answers for a packet that it does not admit.
func (w *wire) admits(token uint64, m *router.Message) bool {
	var v verdict
	if w.judge != nil {
		v = w.judge(w, m)
	}
	if v.hangUp {
		if v.outcome != Accepted {
			w.confirms <- []Confirm{{Token: token, Outcome: v.outcome, Reason: "because"}}
		}
		w.complaint = v.complaint
		w.cancel()
	} else if v.outcome != Accepted {
		w.answer(token, v.outcome)
	}
	return v == verdict{}
}

func (w *wire) Send(token uint64, m *router.Message) error {
	sent := m.Clone()
	return w.write(m.Size()+packetOverheadBytes, func() {
		if w.admits(token, &sent) {
			if w.pass(sent); sent.QoS > 0 {
				w.answer(token, Accepted)
			}
		}
	})
}

func (w *wire) SendQoS2(token uint64, m *router.Message, packetID uint16, _ bool) error {
	sent := m.Clone()
	return w.write(m.Size()+packetOverheadBytes, func() {
		if !w.admits(token, &sent) {
			return
		}
		if _, repeat := w.held[packetID]; !repeat {
			if w.held[packetID] = sent; !w.onRelease {
				w.pass(sent)
			}
			if w.window > 0 && len(w.held) > w.window {
				w.t.Errorf("the broker holds %d packet IDs, in a window of %d", len(w.held), w.window)
			}
		}
		w.answer(token, Received)
	})
}

func (w *wire) Release(token uint64, packetID uint16) error {
	return w.write(releaseBytes, func() {
		if !w.admits(token, &router.Message{QoS: 2}) {
			return
		}
		if m, ok := w.held[packetID]; ok && w.onRelease {
			w.pass(m)
		}
		delete(w.held, packetID)
		w.answer(token, Accepted)
	})
}

func (w *wire) BeginPing() func() (bool, time.Duration) {
	answered := false
	_ = w.write(2, func() { w.down <- timed{time.Now().Add(w.oneWay), func() { answered = true }} })
	_ = w.Flush()
	return func() (bool, time.Duration) {
		w.mu.Lock()
		defer w.mu.Unlock()
		return answered, time.Since(w.lastReceived)
	}
}

func (w *wire) Window() int {
	if w.window == 0 {
		return 8192
	}
	return w.window
}

func (w *wire) Complaint() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.complaint
}

func (w *wire) Confirms() <-chan []Confirm { return w.confirms }
func (w *wire) HasQoS2() bool              { return !w.noQoS2 }
func (w *wire) AnnouncesWindow() bool      { return w.window > 0 }
func (w *wire) RoundTrip() time.Duration   { return 2*w.oneWay + time.Millisecond }

// onDisk opens an outbox on a disk whose power can be cut. It syncs only when it is asked to.
func onDisk(t *testing.T, disk *faultfs.Dir) *fixture {
	log, err := durability.OpenDetached(disk, durability.Options{SyncInterval: 24 * time.Hour, MaxSegmentBytes: 64 << 10})
	if err != nil {
		t.Fatal(err)
	}
	return fixtureOn(t, log)
}

func newDisk(seed uint64) *faultfs.Dir { return faultfs.New(rand.New(rand.NewPCG(seed, 1)), 1<<30) }

// crash ends the process, and with powerCut loses some of what was not synced.
func (f *fixture) crash(disk *faultfs.Dir, w *wire, powerCut bool) {
	disk.Kill()
	w.cut()
	_ = f.log.Close()
	disk.Restart(powerCut)
}

func (f *fixture) setPolicy(route string, policy Policy) {
	tx := f.log.Begin()
	defer tx.Commit()
	f.Lane(tx, route).SetPolicy(tx, policy)
}

// store adds a message and syncs it, as for a source that is then acknowledged.
func (f *fixture) store(route router.Route, m router.Message) error {
	tx := f.log.Begin()
	lane := f.Lane(tx, route.Name)
	m.QoS, m.ArrivedUnixMs = 1, time.Now().UnixMilli()
	err := tx.Append(&m, []durability.Target{lane.Target(route)}, false)
	if position := tx.Commit(); err == nil {
		return f.log.Wait(position, durability.Synced)
	}
	return err
}

// firsts leaves out repeats.
func firsts(payloads []string) (kept []string) {
	seen := map[string]bool{}
	for _, payload := range payloads {
		if !seen[payload] {
			seen[payload], kept = true, append(kept, payload)
		}
	}
	return kept
}
