package consensus

import (
	"bytes"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// Transport carries Raft's messages. Close must end the calls in progress.
type Transport interface {
	raft.Transport
	raft.WithPreVote
	raft.WithClose
}

// trackingTransport learns how far each follower is, which Raft does not tell.
type trackingTransport struct {
	Transport
	member *Member

	mu        sync.Mutex
	followers map[raft.ServerID]progress // under mu
}

type progress struct {
	// match is the last entry that the follower is known to have.
	match uint64
	// caughtUpAt is when it last had all that was committed.
	caughtUpAt time.Time
}

func (t *trackingTransport) progressOf(id raft.ServerID) progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.followers[id]
}

// AppendEntriesPipeline declines: one call at a time carries all that gathered during the last.
func (t *trackingTransport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

func (t *trackingTransport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	through, committed := request.PrevLogEntry+uint64(len(request.Entries)), request.LeaderCommitIndex
	if through == 0 { // a heartbeat
		return t.Transport.AppendEntries(id, target, request, response)
	}
	// A follower commits up to its own last entry, which beyond these may be a former leader's.
	request.LeaderCommitIndex = min(committed, through)
	var sentAt time.Time
	err := t.retry(id, request.Term, func() error {
		sentAt = time.Now()
		return t.Transport.AppendEntries(id, target, request, response)
	})
	if err == nil && response.Success {
		t.mu.Lock()
		defer t.mu.Unlock()
		p := t.followers[id]
		if p.match = through; through >= committed && committed > 0 {
			p.caughtUpAt = sentAt
		}
		t.followers[id] = p
	}
	return err
}

func (t *trackingTransport) InstallSnapshot(id raft.ServerID, target raft.ServerAddress, request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, data io.Reader) error {
	content, err := io.ReadAll(data)
	if err != nil {
		return err
	}
	return t.retry(id, request.Term, func() error {
		return t.Transport.InstallSnapshot(id, target, request, response, bytes.NewReader(content))
	})
}

// RequestVote leaves out the candidate's ID. The library refuses one that the voter does not know
// as a voter, so a member that missed a change could keep a majority from electing anyone.
// Raft's safety does not rest on that check, and the pre-vote keeps removed members quiet.
func (t *trackingTransport) RequestVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	nameless := *request
	nameless.ID = nil
	return t.Transport.RequestVote(id, target, &nameless, response)
}

// RequestPreVote asks again for a while. A follower refuses until it has missed the leader
// too, which is only a moment later, and Raft would wait out a whole timeout.
//
// Here the library always checks the ID, so every other attempt gives the voter's own.
func (t *trackingTransport) RequestPreVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	const attempts = 5
	for attempt := 1; ; attempt++ {
		asked := *request
		if attempt%2 == 0 {
			asked.ID = []byte(id)
		}
		err := t.Transport.RequestPreVote(id, target, &asked, response)
		if err != nil || response.Granted || response.Term > request.Term || attempt == attempts || !t.member.pause(t.member.ElectionTimeout/8) {
			return err
		}
	}
}

// retry keeps failures from Raft, which would back off for up to 10 s. A member that
// returned would stay behind for that long, and the cluster with it if it were needed.
func (t *trackingTransport) retry(id raft.ServerID, term uint64, call func() error) error {
	m := t.member
	<-m.started
	for {
		err := call()
		if err == nil {
			return nil
		}
		t.mu.Lock()
		t.followers[id] = progress{match: t.followers[id].match}
		t.mu.Unlock()
		listed := slices.ContainsFunc(m.Servers(), func(server raft.Server) bool { return server.ID == id })
		if !listed || !m.leadsIn(term) || !m.pause(m.ElectionTimeout/10) {
			return err
		}
	}
}
