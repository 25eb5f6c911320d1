package durability

import (
	"holdfast/durability/internal/record"
	"holdfast/router"
)

// LogBytes is the room that Append would need for these arguments, to be added up
// for Reserve. It is 0 if the message would stay out of the log.
func (tx *Tx) LogBytes(m *router.Message, to []Target, retain bool) int {
	if anyDurable(to) || retain && len(m.Payload) > 0 && tx.log.logsRetained() {
		return m.Size() + record.OverheadBytes
	}
	return 0
}

// Reserve sets room aside for a sum of LogBytes, or returns the error that Append would.
// The Appends that it covers cannot fail, even if the disk fills meanwhile. What is
// left of the room lapses at the next Reserve or Commit.
func (tx *Tx) Reserve(bytes int) error {
	if tx.reservedBytes = 0; bytes == 0 || tx.log.writer == nil {
		return nil
	}
	if err := tx.admit(bytes - record.OverheadBytes); err != nil {
		return err
	}
	tx.reservedBytes = bytes
	return nil
}

func anyDurable(to []Target) bool {
	for _, target := range to {
		if target.Queue.keep == KeepAll && !target.Queue.deleted {
			return true
		}
	}
	return false
}
