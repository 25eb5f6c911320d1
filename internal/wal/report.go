package wal

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"sync"
	"time"

	"holdfast/durability"
	"holdfast/internal/cli"
)

// PrintReport spells out what Verify or Repair found.
func PrintReport(w io.Writer, r durability.Report) {
	_, _ = fmt.Fprintf(w, "Checked %s in %s (%s).\nThe log holds %s with %s, and %s.\n",
		count(r.Records, "record"), count(r.Files, "file"), cli.Bytes(r.Bytes),
		count(r.Queues, "queue"), count(r.Messages, "message"), count(r.Retained, "retained value"))
	if torn := r.TornTail; torn != nil {
		_, _ = fmt.Fprintf(w, "Torn tail: %d bytes that were never synced, from offset %d of %s. That is no damage; a start cuts them off.\n",
			torn.Bytes, torn.Offset, cli.Escape(torn.File))
	}
	if len(r.Damage) == 0 {
		_, _ = fmt.Fprintln(w, "No damage.")
		return
	}
	_, _ = fmt.Fprintln(w)
	table := cli.NewTable(w, "DAMAGED FILE", "OFFSET", "BYTES", "REASON")
	for _, d := range r.Damage {
		table.Row(d.File, strconv.FormatInt(d.Offset, 10), strconv.FormatInt(d.Bytes, 10), d.Reason)
	}
	_ = table.Flush()
	if len(r.Lost) > 0 {
		_, _ = fmt.Fprintln(w)
		table = cli.NewTable(w, "QUEUE", "LOST MESSAGES")
		for _, loss := range r.Lost {
			table.Row(cmp.Or(loss.Queue, "(name lost)"), strconv.Itoa(loss.Messages))
		}
		_ = table.Flush()
	}
	_, _ = fmt.Fprintln(w, "\nA damaged record may also have been a retained value, a subscription, an acknowledgement or a queue's newest message.")
	for _, path := range r.SetAside {
		_, _ = fmt.Fprintln(w, "Set aside:", cli.Escape(path))
	}
}

func count(number int, noun string) string {
	if number != 1 {
		noun += "s"
	}
	return fmt.Sprint(number, " ", noun)
}

// ShowProgress says every few seconds that some work goes on, until stop is called.
func ShowProgress(w io.Writer, work string) (stop func()) {
	start, ticker, done := time.Now(), time.NewTicker(3*time.Second), make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				_, _ = fmt.Fprintf(w, "%s (%s)\n", work, time.Since(start).Round(time.Second))
			}
		}
	})
	return func() {
		ticker.Stop()
		close(done)
		running.Wait()
	}
}
