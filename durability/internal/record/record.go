// Package record is the log's format: what a record holds, its binary and JSON
// forms, and a scanner that finds the intact records of a file.
// docs/log-format.md describes it for readers of the files.
package record

import (
	"fmt"

	"holdfast/router"
)

// Version is the format that this code writes, and the newest that it reads.
const Version = 1

// Kind tells which of a Record's fields count.
type Kind byte

// The kinds. Their numbers are part of the format.
const (
	// Damaged is not stored: a Scanner reports unreadable bytes with it.
	Damaged Kind = iota
	// Header starts a file: Version, Name (its role), Segment, Seq (the next to be
	// given out) and, by role, Offset (the previous segment's size) or Through.
	Header
	// Commit ends a group of records that count together or not at all.
	Commit
	// Synced is the sync marker: it says that the log was on the disk up to Segment and Offset.
	Synced
	// Message holds Seq, Message, Targets and SetsRetained.
	Message
	// Retain sets the retained value of Message's topic; an empty payload clears it.
	Retain
	// Queue creates the queue with the ID Queue: Name, Keep, Index (the next), Begun, Count.
	Queue
	// Drop deletes Queue.
	Drop
	// Put sets Queue's attribute Name to Value.
	Put
	// Delete removes Queue's attribute Name.
	Delete
	// Remove takes Count entries out of Queue, starting at Index.
	Remove
	// Begin says that delivery of Queue's entries below Begun has begun.
	Begin
	// Entries adds a block of the index to Queue: Index, Tags, Value, ArrivedUnixMs, ExpiresUnixMs.
	Entries
	// Segment names a file that a checkpoint needs: Segment, Through, Seq (its first), Offset (its size).
	Segment
	// End closes a checkpoint or a compacted segment, and repeats its header.
	End
	// Cut is not stored: it asks the writer to start a new segment.
	Cut
)

var kindNames = [...]string{
	"damaged", "header", "commit", "synced", "message", "retain", "queue", "drop",
	"put", "delete", "remove", "begin", "entries", "segment", "end",
}

func (k Kind) String() string {
	if int(k) < len(kindNames) {
		return kindNames[k]
	}
	return fmt.Sprintf("kind %d", byte(k))
}

func (k Kind) stored() bool { return k >= Header && k <= End }

// The roles of a file, as named in its Header.
const (
	RoleSegment    = "holdfast-segment"
	RoleCompacted  = "holdfast-compacted"
	RoleCheckpoint = "holdfast-checkpoint"
)

// Numbers are the numeric fields of a Record.
type Numbers struct {
	Version       uint64 `json:"version,omitempty"`
	Queue         uint64 `json:"queue,omitempty"`
	Index         uint64 `json:"index,omitempty"`
	Count         uint64 `json:"count,omitempty"`
	Begun         uint64 `json:"begun,omitempty"`
	Segment       uint64 `json:"segment,omitempty"`
	Offset        uint64 `json:"offset,omitempty"`
	Through       uint64 `json:"through,omitempty"`
	Seq           uint64 `json:"seq,omitempty"`
	Keep          uint64 `json:"keep,omitempty"`
	ArrivedUnixMs uint64 `json:"arrived_unix_ms,omitempty"`
	ExpiresUnixMs uint64 `json:"expires_unix_ms,omitempty"`
}

// Record is one durable change, or one piece of a file's structure.
type Record struct {
	Kind Kind
	Numbers
	Name  string
	Value []byte
	Tags  []string

	Message      router.Message
	Targets      []Target
	SetsRetained bool
}

// Target is a message's place in a queue. The index is spelled out so that the
// loss of one record cannot shift the entries after it.
type Target struct {
	Queue, Index uint64
	Tag          string
}

// Codec is a form in which records are stored.
type Codec byte

// The codecs.
const (
	Binary Codec = iota
	JSON
)

// OverheadBytes is about what the binary form adds to a message's Size.
const OverheadBytes = 32

// StoredBytes estimates the room that messages take in a file.
func (c Codec) StoredBytes(messages, sizeBytes int64) int64 {
	if c == JSON {
		return messages*150 + sizeBytes*4/3
	}
	return messages*OverheadBytes + sizeBytes
}
