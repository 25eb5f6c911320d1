package consensus

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"holdfast/durability"
)

const (
	entryVersion = 1
	// maxPartBytes bounds an entry, and so the memory and the time of one message to a follower.
	maxPartBytes = 512 << 10
)

// ErrNewerEntry means that a later release has led the cluster, in a format that this one cannot apply.
var ErrNewerEntry = errors.New("the cluster's leader runs a newer Holdfast; upgrade this member")

// header is an entry's first line. The rest is a proposal's records, or a part of them.
type header struct {
	Version int             `json:"version"`
	Epoch   uint64          `json:"epoch"`
	After   durability.Mark `json:"after"`
	// Applied is how far the leader's files reached. Those of a member that has applied all earlier entries do too.
	Applied durability.Mark `json:"applied,omitzero"`
	// Offset is where this part starts in the records. More says that another follows.
	Offset int  `json:"offset,omitempty"`
	More   bool `json:"more,omitempty"`
	// LeaseMs is how long a successor must leave the upstreams alone. It is 0 once the lease is released.
	LeaseMs int64 `json:"lease_ms"`
	// SentNs is the leader's own clock, and means nothing to the others.
	SentNs int64 `json:"sent_ns,omitempty"`
}

// split returns at least one entry.
func split(h header, records []byte) (entries [][]byte) {
	for h.Version, h.More = entryVersion, true; h.More; h.Offset += maxPartBytes {
		part := records[h.Offset:]
		if h.More = len(part) > maxPartBytes; h.More {
			part = part[:maxPartBytes]
		}
		line, _ := json.Marshal(h) // numbers always encode
		entries = append(entries, bytes.Join([][]byte{line, part}, []byte("\n")))
	}
	return entries
}

// assembler puts proposals together again.
type assembler struct {
	last  header
	parts []byte // nil between proposals
}

// add reports whether the entry ends a proposal. Parts whose leader was lost before
// it had sent the rest are dropped, as on every member.
func (a *assembler) add(entry []byte) (h header, p durability.Proposal, whole bool, err error) {
	line, records, _ := bytes.Cut(entry, []byte("\n"))
	if err := json.Unmarshal(line, &h); h.Version > entryVersion {
		return h, p, false, ErrNewerEntry
	} else if err != nil {
		return h, p, false, fmt.Errorf("read an entry of the cluster's log: %w", err)
	}
	earlier, continues := a.parts, h.Epoch == a.last.Epoch && h.After == a.last.After && h.Offset == len(a.parts)
	a.last, a.parts = h, nil
	switch {
	case h.Offset != 0 && !continues:
		return h, p, false, nil
	case h.Offset != 0:
		records = append(earlier, records...)
	case h.More:
		records = bytes.Clone(records)
	}
	if h.More {
		a.parts = records
		return h, p, false, nil
	}
	return h, durability.Proposal{Epoch: h.Epoch, After: h.After, Records: records}, true, nil
}
