package consensus

import (
	"errors"
	"runtime"

	"github.com/hashicorp/raft"

	"holdfast/internal/cluster/raftlog"
)

// storage is the store as Raft gets it. Any failure ends the member, which is then
// started again from what the disk holds.
//
// Raft panics if it cannot save a term or read a committed entry, and a full or bad disk
// must not take the process with it. So those two calls end the goroutine that made them.
type storage struct {
	*raftlog.Store
	member *Member
}

func (s storage) SetUint64(key []byte, value uint64) error {
	if s.member.fail(s.Store.SetUint64(key, value)) != nil {
		runtime.Goexit()
	}
	return nil
}

func (s storage) GetLog(index uint64, entry *raft.Log) error {
	err := s.Store.GetLog(index, entry)
	if !errors.Is(err, raft.ErrLogNotFound) && s.member.fail(err) != nil {
		runtime.Goexit()
	}
	return err
}

func (s storage) Set(key, value []byte) error { return s.member.fail(s.Store.Set(key, value)) }

func (s storage) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s storage) StoreLogs(entries []*raft.Log) error {
	m := s.member
	<-m.started
	m.machine.waitForRoom(m.life, m.raft.AppliedIndex)
	return m.fail(s.Store.StoreLogs(entries))
}

func (s storage) DeleteRange(from, through uint64) error {
	return s.member.fail(s.Store.DeleteRange(from, through))
}
