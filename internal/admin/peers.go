package admin

import (
	"context"
	"encoding/hex"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"holdfast/internal/api"
)

const (
	// leaderWait is how long a request waits out an election.
	leaderWait = 5 * time.Second
	retryPause = 50 * time.Millisecond
)

var errNoLeader = api.Errorf(api.Unavailable, "the cluster has no leader that serves; `holdfast cluster status` says which members are away")

// Member is this node's place in its cluster.
type Member interface {
	// Leader names the leader, or nobody. The channel is closed when that may have changed.
	Leader() (nodeID string, changed <-chan struct{})
	// WhileLeads returns a context that ends when this node no longer takes that one for the leader.
	WhileLeads(ctx context.Context, nodeID string) (context.Context, context.CancelFunc)
	// These work on the leader only.
	Transfer(ctx context.Context, nodeID string) error
	Add(ctx context.Context, nodeID, address string) error
	Remove(ctx context.Context, nodeID string) error
}

// Peers makes requests of the other members, over the cluster's port. They need
// no token there: only holders of the cluster's secret can open such a stream.
type Peers struct {
	self   string
	member Member
	// pooled serves questions, which can be asked again if a kept connection proves dead, and fresh all else.
	pooled, fresh *http.Transport
}

// NewPeers takes a dial whose streams reach the other member's ServePeers.
func NewPeers(self string, member Member, dial func(ctx context.Context, nodeID string) (net.Conn, error)) *Peers {
	dialHost := func(ctx context.Context, _, address string) (net.Conn, error) {
		host, _, _ := net.SplitHostPort(address)
		nodeID, _ := hex.DecodeString(host)
		ctx, cancel := context.WithTimeout(ctx, leaderWait)
		defer cancel()
		return dial(ctx, string(nodeID))
	}
	return &Peers{
		self: self, member: member,
		pooled: &http.Transport{DialContext: dialHost, DisableCompression: true, IdleConnTimeout: time.Minute},
		fresh:  &http.Transport{DialContext: dialHost, DisableCompression: true, DisableKeepAlives: true},
	}
}

// hostOf spells any node ID as a host name.
func hostOf(nodeID string) string { return hex.EncodeToString([]byte(nodeID)) }

// Close drops the kept connections.
func (p *Peers) Close() { p.pooled.CloseIdleConnections() }

// awaitLeader returns once another member leads, or this one does and isReady.
func (p *Peers) awaitLeader(ctx context.Context, isReady func() bool) (string, error) {
	patience := time.After(leaderWait)
	for {
		leader, changed := p.member.Leader()
		if leader != "" && (leader != p.self || isReady()) {
			return leader, nil
		}
		select {
		case <-changed:
		case <-time.After(retryPause):
		case <-patience:
			return "", errNoLeader
		case <-ctx.Done():
			return "", errNoLeader
		}
	}
}

// forward has the leader answer a request. A stream ends when its term does.
func (p *Peers) forward(w http.ResponseWriter, r *http.Request, leader string) {
	term, cancel := p.member.WhileLeads(r.Context(), leader)
	defer cancel()
	w.Header().Del("Cache-Control") // the leader sends these too
	w.Header().Del("X-Content-Type-Options")
	proxy := httputil.ReverseProxy{
		Transport: p.fresh, FlushInterval: -1, ErrorLog: silentLog,
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.Scheme, request.Out.URL.Host = "http", hostOf(leader)
			request.Out.URL.RawQuery = request.In.URL.RawQuery // the leader is to judge a malformed one
			request.Out.Header.Del("Authorization")
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { WriteError(w, lostLeader(leader, err)) },
	}
	proxy.ServeHTTP(w, r.WithContext(term))
}

func lostLeader(leader string, cause error) error {
	if errors.Is(cause, context.Canceled) {
		cause = errors.New("it no longer leads")
	}
	return api.Errorf(api.Unavailable, "member %s did not answer (%v); look whether the request took effect, and try again", leader, cause)
}
