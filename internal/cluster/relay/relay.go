// Package relay takes the clients of any member to the leader's broker.
//
// The member that a client dials ends its TLS, WebSocket and PROXY header, and
// tells the leader what it learnt from them. It then copies bytes, over a
// stream of the cluster's port for each client, and parses no MQTT.
package relay

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"holdfast/internal/api/memory"
	"holdfast/internal/broker/listener"
	"holdfast/internal/config"
)

const (
	// leaderWait is how long a client waits out an election before it is refused.
	// Most would sleep for longer than that before they tried again.
	leaderWait               = 5 * time.Second
	firstPause, longestPause = 10 * time.Millisecond, 200 * time.Millisecond
)

// Broker serves a client until its connection ends.
type Broker interface {
	Admit(conn net.Conn, endpoint *config.Listener)
}

// Member is this node's place in its cluster.
type Member interface {
	// Leader names the leader, or nobody. The channel is closed when that may have changed.
	Leader() (nodeID string, changed <-chan struct{})
	// WhileLeads returns a context that ends when this node no longer takes that one for the leader.
	WhileLeads(ctx context.Context, nodeID string) (context.Context, context.CancelFunc)
}

// Options connect a Relay to its member.
type Options struct {
	NodeID string
	Member
	// Dial opens a stream that the other member's Run gets.
	Dial func(ctx context.Context, nodeID string) (net.Conn, error)
	// Broker returns this member's broker while it serves, and otherwise nil.
	Broker func() Broker
	// IsSilent reports whether a member has stopped answering, sooner than it counts as away. It must not block.
	IsSilent func(nodeID string) bool
	// Limits returns the running config's.
	Limits func() config.Broker
	Logger hclog.Logger
}

// Relay is both ends: it passes on the clients that dial this member, and takes in those of the others.
type Relay struct {
	Options
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	fullWarning rate.Sometimes
	// memory is what the clients that dialled this member hold here.
	memory memory.Budget

	// mu guards what follows, and orders additions to running before the end of Run.
	mu sync.Mutex
	// clients dialled this member, and wait for a leader or are passed to it.
	clients map[*client]struct{}
	// guests dialled another member, and are with this one's broker.
	guests  map[*guest]struct{}
	refused uint64
}

// New returns a Relay that works until its Run ends.
func New(options Options) *Relay {
	r := &Relay{Options: options, clients: map[*client]struct{}{}, guests: map[*guest]struct{}{}}
	r.fullWarning.Interval = time.Minute
	r.life, r.end = context.WithCancel(context.Background())
	return r
}

// SetMaxMemory takes 0 for no limit. It disconnects nobody.
func (r *Relay) SetMaxMemory(bytes int64) { r.memory.SetLimit(bytes) }

// Stats count the clients that dialled this member.
type Stats struct {
	// Relayed are passed to the leader now.
	Relayed int
	// Refused were turned away for want of a leader.
	Refused uint64
}

// Stats returns the present counts.
func (r *Relay) Stats() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	stats := Stats{Refused: r.refused}
	for c := range r.clients {
		if c.relayed {
			stats.Relayed++
		}
	}
	return stats
}

// Run takes in the other members' clients until ctx ends. It then disconnects
// the clients that this member passes on; guests are the broker's to close.
func (r *Relay) Run(ctx context.Context, streams net.Listener) {
	defer context.AfterFunc(ctx, func() { _ = streams.Close() })()
	for stream, err := streams.Accept(); err == nil; stream, err = streams.Accept() {
		r.running.Go(func() { r.admit(stream) })
	}
	r.mu.Lock()
	r.end()
	r.mu.Unlock()
	r.running.Wait()
}

func (r *Relay) admit(stream net.Conn) {
	ctx, cancel := context.WithTimeout(r.life, leaderWait)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { listener.Abort(stream) })
	from, err := readOrigin(stream)
	if err != nil {
		if from.Member != "" {
			r.Logger.Warn("cannot take a client", "error", err)
		}
		return
	}
	broker := r.awaitOwnBroker(ctx)
	if broker == nil {
		return
	}
	if _, err := stream.Write([]byte{accepted}); err != nil || !keep() {
		return
	}
	g := &guest{Conn: stream, origin: from, isSilent: r.IsSilent}
	g.onClose = func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.guests, g)
	}
	r.mu.Lock()
	r.guests[g] = struct{}{}
	r.mu.Unlock()
	broker.Admit(g, &config.Listener{Address: from.Listener, WebSocket: from.WebSocket, UseIdentityAsUsername: from.UseIdentityAsUsername})
}

// awaitOwnBroker waits while this member leads but still recovers.
func (r *Relay) awaitOwnBroker(ctx context.Context) Broker {
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, longestPause) {
		if broker := r.Broker(); broker != nil {
			return broker
		}
		leader, changed := r.Leader()
		if leader != r.NodeID {
			break
		}
		sleep(ctx, pause, changed)
	}
	return nil
}

func sleep(ctx context.Context, pause time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(pause):
	case <-wake:
	case <-ctx.Done():
	}
}

// DropGuestsOf ends the streams from a member that has gone silent. Its
// clients would otherwise count as connected until their keep-alive ran out.
func (r *Relay) DropGuestsOf(nodeID string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for g := range r.guests {
		if g.origin.Member == nodeID {
			listener.Abort(g.Conn)
		}
	}
}
