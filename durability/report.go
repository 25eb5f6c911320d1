package durability

import "fmt"

// Report is what Verify or Repair found.
type Report struct {
	Files   int   `json:"files"`
	Bytes   int64 `json:"bytes"`
	Records int   `json:"records"`
	// Queues, Messages (queue entries) and Retained count what the intact records add up to.
	Queues   int `json:"queues"`
	Messages int `json:"messages"`
	Retained int `json:"retained"`
	// Cluster is the ID of the cluster that the log belongs to, if any.
	Cluster string `json:"cluster,omitempty"`
	// TornTail is the unsynced end of the log that a crash left, which is no damage.
	TornTail *Damage  `json:"torn_tail,omitempty"`
	Damage   []Damage `json:"damage,omitempty"`
	// Lost is what the damage is known to cost. An unreadable record may also have
	// been a retained value, an attribute, a removal, or the newest message of a queue.
	Lost []Loss `json:"lost,omitempty"`
	// SetAside lists the copies that Repair kept of the damaged files.
	SetAside []string `json:"set_aside,omitempty"`
}

// Damage is a stretch of a file that cannot be read.
type Damage struct {
	File   string `json:"file"`
	Offset int64  `json:"offset"`
	Bytes  int64  `json:"bytes"`
	Reason string `json:"reason"`
}

// Loss counts a queue's lost entries. Queue is empty if its name is lost too.
type Loss struct {
	Queue    string `json:"queue"`
	Messages int    `json:"messages"`
}

// DamageError is Open's refusal of a log with damage in synced data.
type DamageError struct{ Damage []Damage }

func (e *DamageError) Error() string {
	first, more := e.Damage[0], ""
	if len(e.Damage) > 1 {
		more = fmt.Sprintf(", and in %d more places", len(e.Damage)-1)
	}
	return fmt.Sprintf("the log is damaged: %s at offset %d: %s%s; nothing was changed. Run `holdfast wal verify` to see what is lost, "+
		"then `holdfast wal repair` to keep all that is intact, or set durability.on_corruption to salvage",
		first.File, first.Offset, first.Reason, more)
}
