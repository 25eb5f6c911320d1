package port

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
)

const (
	protocolVersion = 1
	maxMessageBytes = 1 << 20
)

// greeting is the first message of a stream, in each direction.
type greeting struct {
	Version   int    `json:"version"`
	Name      string `json:"name"`
	ClusterID string `json:"cluster_id,omitempty"`
	// Replaces is the ID that the cluster had before a recovery.
	Replaces string `json:"replaces,omitempty"`
	NodeID   string `json:"node_id"`
	// Kind is the stream that the dialler asks for. The answer repeats it, or leaves it out to refuse.
	Kind string `json:"kind,omitempty"`
}

// ForeignError is a peer that belongs to another cluster of the same name.
type ForeignError struct {
	ClusterID string
	// Supersedes is set if that cluster was recovered from this member's.
	Supersedes bool
}

func (e *ForeignError) Error() string {
	return fmt.Sprintf("it belongs to another cluster of this name, with the ID %s; empty the data folder of the member that is out of date", e.ClusterID)
}

func (own greeting) admits(peer greeting) error {
	switch {
	case peer.Version != protocolVersion:
		return fmt.Errorf("it speaks version %d of the cluster's protocol, and this member %d; upgrade the older one", peer.Version, protocolVersion)
	case peer.Name != own.Name:
		return fmt.Errorf("its cluster.name is %q, not %q", peer.Name, own.Name)
	case peer.ClusterID != "" && own.ClusterID != "" && peer.ClusterID != own.ClusterID:
		return &ForeignError{peer.ClusterID, peer.Replaces == own.ClusterID}
	}
	return nil
}

// Send writes a message: its length in four bytes, big-endian, and its JSON.
func Send[T any](w io.Writer, message T) error {
	text, err := json.Marshal(message)
	if err == nil {
		_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...))
	}
	return err
}

// Receive reads one message, and nothing beyond it.
func Receive[T any](r io.Reader) (message T, err error) {
	var length uint32
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return message, err
	}
	if length > maxMessageBytes {
		return message, fmt.Errorf("a message of %d bytes is too long", length)
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(r, text); err != nil {
		return message, err
	}
	return message, json.Unmarshal(text, &message)
}
