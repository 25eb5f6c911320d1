// Package raftlog is what Raft keeps on a member's disk: its entries, its vote
// and its snapshot. Raft trusts a member to remember them, so whatever was synced
// and cannot be read back is an error here, never an absence.
package raftlog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"
	"syscall"

	"github.com/hashicorp/raft"
	"github.com/hashicorp/raft-wal/types"

	"holdfast/durability"
	"holdfast/internal/files/vfs"
)

const (
	stateName, stateDraftName = "member.json", "member.tmp"
	formatVersion             = 1
)

var (
	// ErrDamaged means that the member has forgotten something, and must not vote as itself again.
	ErrDamaged = errors.New("damaged")
	// ErrNewer means that a later release wrote the folder, which is left untouched.
	ErrNewer = errors.New("written by a newer Holdfast")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Identity says whose folder it is.
type Identity struct {
	Name      string `json:"name"`
	ClusterID string `json:"cluster_id"`
	// Replaces is the ID that the cluster had before a recovery.
	Replaces string `json:"replaces,omitempty"`
	NodeID   string `json:"node_id"`
	// Incarnation is new whenever the folder is, so that Raft never takes the node for the one that it was.
	Incarnation string `json:"incarnation"`
}

// Condition says what has to happen to the member's replica before it can be used.
type Condition string

// The conditions.
const (
	Sound    Condition = ""
	Founding Condition = "founding" // it is to become the cluster's first
	Stale    Condition = "stale"    // it is to be replaced by a copy
	Partial  Condition = "partial"  // it is being replaced, and is neither the old nor the new
)

// Snapshot holds no data. It says that the replica's files are synced as far as Mark,
// and so that the entries up to Index are no longer needed.
type Snapshot struct {
	Index        uint64             `json:"index"`
	Term         uint64             `json:"term"`
	Members      raft.Configuration `json:"members"`
	MembersIndex uint64             `json:"members_index"`
	Mark         durability.Mark    `json:"mark"`
}

// State is the content of the member's file: a line of JSON, then a line with its CRC-32C.
type State struct {
	Version int `json:"version"`
	Identity
	Replica Condition `json:"replica,omitempty"`
	// Superseded is set once the member has learnt that its cluster was recovered without it.
	Superseded bool `json:"superseded,omitempty"`
	// Votes are Raft's term and vote.
	Votes    map[string][]byte     `json:"votes,omitempty"`
	Snapshot Snapshot              `json:"snapshot"`
	Entries  types.PersistentState `json:"entries"`
}

// ReadState changes nothing. Its error may match fs.ErrNotExist, ErrDamaged or ErrNewer.
func ReadState(dir vfs.Dir) (State, error) {
	content, err := readFile(dir, stateName)
	if errors.Is(err, syscall.EIO) {
		return State{}, fmt.Errorf("%s is %w: %w", dir.Path(stateName), ErrDamaged, err)
	} else if err != nil {
		return State{}, err
	}
	state, err := parseState(content)
	if err != nil {
		return State{}, fmt.Errorf("%s is %w", dir.Path(stateName), err)
	}
	return state, nil
}

func parseState(content []byte) (state State, err error) {
	line, _, _ := bytes.Cut(content, []byte("\n"))
	if !bytes.Equal(content, withChecksum(line)) {
		return State{}, fmt.Errorf("%w: its checksum does not match", ErrDamaged)
	}
	if err = json.Unmarshal(line, &state); state.Version > formatVersion {
		return State{}, fmt.Errorf("%w, in format %d; this one reads up to %d: upgrade", ErrNewer, state.Version, formatVersion)
	} else if err != nil {
		return State{}, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return state, nil
}

func withChecksum(line []byte) []byte {
	return fmt.Appendf(nil, "%s\n{\"crc\":\"%08x\"}\n", line, crc32.Checksum(line, castagnoli))
}

// WriteState replaces the member's file. Entries that it does not list are gone with it.
func WriteState(dir vfs.Dir, state State) error {
	state.Version = formatVersion
	line, err := json.Marshal(state)
	if err == nil {
		err = writeFile(dir.Create, stateDraftName, withChecksum(line))
	}
	if err == nil {
		err = dir.Rename(stateDraftName, stateName)
	}
	if err == nil {
		err = dir.Sync()
	}
	return err
}

func readFile(dir vfs.Dir, name string) ([]byte, error) {
	file, err := dir.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64))
}

func writeFile(open func(name string) (vfs.File, error), name string, content []byte) error {
	file, err := open(name)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(content, 0); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// Exists reports whether a folder has anything of a member's, sound or not.
func Exists(dir vfs.Dir) bool {
	files, _ := dir.List()
	return slices.ContainsFunc(files, func(file vfs.Info) bool { return file.Name != stateDraftName })
}

// FirstState is that of a cluster's founder. Its log begins with a snapshot, so that
// whoever joins must have a copy of the replica. Raft treats index 1 as the beginning of
// all things, which needs none.
func FirstState(identity Identity, members raft.Configuration) State {
	return State{
		Identity: identity, Replica: Founding, Votes: map[string][]byte{"CurrentTerm": {1}},
		Snapshot: Snapshot{Index: 2, Term: 1, Members: members, MembersIndex: 2},
	}
}
