package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"time"

	"holdfast/internal/api"
)

// changeTimeout bounds a change of the members or of the leader.
const changeTimeout = 30 * time.Second

var silentLog = log.New(io.Discard, "", 0)

// Self is what a member tells its peers, none of which asks another member in turn.
type Self interface {
	Report() api.MemberReport
	OwnStatus() api.Status
	// PlanService says what the sessions and routes of another member's config file would do here.
	PlanService(ctx context.Context, file []byte) (api.Plan, error)
}

// JoinCluster adds the cluster's routes, and has the leader answer the routes that need the log.
func (s *Server) JoinCluster(peers *Peers) {
	s.peers.Store(peers)
	for name, change := range peers.changes() {
		s.Handle("POST /api/v1/cluster/"+name, JSON(func(r *http.Request) (*api.ClusterStatus, error) {
			request, err := Body[api.MemberRequest](r)
			if err == nil {
				err = peers.change(r.Context(), name, change, request)
			}
			if err != nil {
				return nil, err
			}
			return s.settledStatus(r.Context(), request).Cluster, nil
		}))
	}
}

// StandAlone answers the cluster's routes on a single node.
func (s *Server) StandAlone() {
	s.Handle("POST /api/v1/cluster/", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { WriteError(w, api.ErrNoCluster) }))
}

// serveThroughLeader answers a request that needs the log, on a member where no service runs.
func (s *Server) serveThroughLeader(w http.ResponseWriter, r *http.Request, mayForward bool) {
	peers := s.peers.Load()
	var service *Routes
	leader, err := peers.awaitLeader(r.Context(), func() bool {
		service = s.service.Load()
		return service != nil
	})
	switch {
	case err != nil:
		WriteError(w, err)
	case leader == peers.self:
		service.mux.ServeHTTP(w, r)
	case mayForward:
		peers.forward(w, r, leader)
	default:
		WriteError(w, api.Errorf(api.Unavailable, "the leader has just changed; try again"))
	}
}

// ServePeers answers the other members' requests until ctx ends. JoinCluster comes first.
func (s *Server) ServePeers(ctx context.Context, streams net.Listener, self Self) {
	routes := http.NewServeMux()
	routes.Handle("GET /peer/v1/report", JSON(func(*http.Request) (api.MemberReport, error) { return self.Report(), nil }))
	routes.Handle("GET /peer/v1/status", JSON(func(*http.Request) (api.Status, error) { return self.OwnStatus(), nil }))
	routes.Handle("POST /peer/v1/plan", JSON(func(r *http.Request) (api.Plan, error) {
		file, err := io.ReadAll(r.Body)
		if err != nil {
			return api.Plan{}, err
		}
		return self.PlanService(r.Context(), file)
	}))
	for name, change := range s.peers.Load().changes() {
		routes.Handle("POST /peer/v1/"+name, JSON(func(r *http.Request) (none struct{}, err error) {
			request, err := Body[api.MemberRequest](r)
			if err != nil {
				return none, err
			}
			return none, change(r.Context(), request)
		}))
	}
	routes.HandleFunc(apiPrefix, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		s.serveThroughLeader(w, r, false)
	})
	server := &http.Server{
		Handler: http.MaxBytesHandler(routes, maxRequestBytes), ErrorLog: s.http.ErrorLog,
		ReadHeaderTimeout: s.http.ReadHeaderTimeout, IdleTimeout: s.http.IdleTimeout,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	_ = server.Serve(streams) // it ends only when it, or the cluster's port, is closed
}

type change func(context.Context, api.MemberRequest) error

func (p *Peers) changes() map[string]change {
	return map[string]change{
		"transfer": func(ctx context.Context, r api.MemberRequest) error { return p.member.Transfer(ctx, r.NodeID) },
		"add":      func(ctx context.Context, r api.MemberRequest) error { return p.member.Add(ctx, r.NodeID, r.Address) },
		"remove":   func(ctx context.Context, r api.MemberRequest) error { return p.member.Remove(ctx, r.NodeID) },
	}
}

// change has the leader make a change. A leader that is told to remove itself
// only hands over, so a passing refusal is tried again if another leads after it.
func (p *Peers) change(ctx context.Context, name string, here change, request api.MemberRequest) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	leader, err := p.awaitLeader(ctx, func() bool { return true })
	for leader != "" {
		if leader == p.self {
			err = here(ctx, request)
		} else {
			body, _ := json.Marshal(request) // two strings
			_, err = ask[struct{}](ctx, p.fresh, leader, "/peer/v1/"+name, body)
		}
		if name == "transfer" { // never twice
			if err == nil && request.NodeID != leader {
				p.awaitSuccessor(ctx, leader)
			}
			return err
		}
		if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Kind != api.Unavailable {
			return err
		}
		leader = p.awaitSuccessor(ctx, leader)
	}
	return err
}

// settledStatus gives a new leader a moment to start serving, and a new member a shorter
// one to answer. A member that was removed has no leader to wait for.
func (s *Server) settledStatus(ctx context.Context, request api.MemberRequest) api.Status {
	for began := time.Now(); ; time.Sleep(retryPause) {
		status := s.node.Status()
		serves := status.Level != api.LevelLive || status.Cluster.Role == api.RoleJoining
		unheard := time.Since(began) < time.Second && slices.ContainsFunc(status.Cluster.Members, func(m api.MemberStatus) bool {
			return m.NodeID == request.NodeID && !m.Reachable
		})
		if serves && !unheard || time.Since(began) > leaderWait || ctx.Err() != nil {
			return status
		}
	}
}

// awaitSuccessor returns "" if no other member comes to lead soon.
func (p *Peers) awaitSuccessor(ctx context.Context, leader string) string {
	ctx, cancel := context.WithTimeout(ctx, leaderWait)
	defer cancel()
	term, end := p.member.WhileLeads(ctx, leader)
	defer end()
	<-term.Done()
	if successor, err := p.awaitLeader(ctx, func() bool { return true }); err == nil && successor != leader {
		return successor
	}
	return ""
}

// Report asks a member about itself.
func (p *Peers) Report(ctx context.Context, nodeID string) (api.MemberReport, error) {
	return ask[api.MemberReport](ctx, p.pooled, nodeID, "/peer/v1/report", nil)
}

// Status asks the leader for its own status.
func (p *Peers) Status(ctx context.Context, leader string) (api.Status, error) {
	term, cancel := p.member.WhileLeads(ctx, leader)
	defer cancel()
	return ask[api.Status](term, p.pooled, leader, "/peer/v1/status", nil)
}

// Plan asks the leader for its PlanService.
func (p *Peers) Plan(ctx context.Context, leader string, file []byte) (api.Plan, error) {
	term, cancel := p.member.WhileLeads(ctx, leader)
	defer cancel()
	return ask[api.Plan](term, p.fresh, leader, "/peer/v1/plan", file)
}

// ask gets a document or, given a body, posts it.
func ask[Reply any](ctx context.Context, transport *http.Transport, nodeID, path string, body []byte) (reply Reply, err error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+hostOf(nodeID)+path, bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return reply, lostLeader(nodeID, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return reply, (&Client{Address: "member " + nodeID}).refusal(response)
	}
	err = json.NewDecoder(response.Body).Decode(&reply)
	_, _ = io.Copy(io.Discard, response.Body) // so that the connection is kept
	return reply, err
}
