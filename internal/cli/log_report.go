package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"

	"holdfast/durability"
)

// PrintLogReport spells out what Verify or Repair found.
func PrintLogReport(w io.Writer, r durability.Report) {
	_, _ = fmt.Fprintf(w, "Checked %s in %s (%s).\nThe log holds %s with %s, and %s.\n",
		Count(r.Records, "record", "records"), Count(r.Files, "file", "files"), Bytes(r.Bytes),
		Count(r.Queues, "queue", "queues"), Count(r.Messages, "message", "messages"), Count(r.Retained, "retained value", "retained values"))
	if torn := r.TornTail; torn != nil {
		_, _ = fmt.Fprintf(w, "Torn tail: %d bytes that were never synced, from offset %d of %s. That is no damage; a start cuts them off.\n",
			torn.Bytes, torn.Offset, Escape(torn.File))
	}
	if len(r.Damage) == 0 {
		_, _ = fmt.Fprintln(w, "No damage.")
		return
	}
	_, _ = fmt.Fprintln(w)
	table := NewTable(w, "DAMAGED FILE", "OFFSET", "BYTES", "REASON")
	for _, d := range r.Damage {
		table.Row(d.File, strconv.FormatInt(d.Offset, 10), strconv.FormatInt(d.Bytes, 10), d.Reason)
	}
	_ = table.Flush()
	if len(r.Lost) > 0 {
		_, _ = fmt.Fprintln(w)
		table = NewTable(w, "QUEUE", "LOST MESSAGES")
		for _, loss := range r.Lost {
			table.Row(cmp.Or(loss.Queue, "(name lost)"), strconv.Itoa(loss.Messages))
		}
		_ = table.Flush()
	}
	_, _ = fmt.Fprintln(w, "\nA damaged record may also have been a retained value, a subscription, an acknowledgement or a queue's newest message.")
	for _, path := range r.SetAside {
		_, _ = fmt.Fprintln(w, "Set aside:", Escape(path))
	}
}
