package report

import (
	"fmt"
	"strconv"

	"holdfast/internal/archive"
	"holdfast/internal/cli"
)

const (
	timeLayout   = "2006-01-02T15:04:05.000Z"
	previewRunes = 60
	progressRows = 100_000
)

// Rows prints one page of a listing. Only the first page has headings.
func (p *Printer) Rows(rows []archive.Row) error {
	if before := p.rows; !p.Terminal && (before+len(rows))/progressRows > before/progressRows {
		_, _ = fmt.Fprintf(p.Notes, "%d messages so far\n", before+len(rows))
	}
	p.rows += len(rows)
	switch p.Format {
	case JSON:
		for _, row := range rows {
			if err := printJSONLine(p.Out, row); err != nil {
				return err
			}
		}
		return nil
	case CSV:
		records := make([][]string, len(rows))
		for i, row := range rows {
			records[i] = []string{
				inert(row.ULID), row.Time.Format(timeLayout), inert(row.Topic), inert(row.Payload), row.Encoding,
				bit(row.Retain), strconv.Itoa(row.QoS), string(row.Headers),
			}
		}
		return p.printCSV([]string{"ulid", "time", "topic", "payload", "payload_encoding", "retain", "qos", "headers"}, records)
	default:
		return p.rowsTable(rows)
	}
}

// EndRows says how to get the next page, or that nothing matched.
func (p *Printer) EndRows(next string) {
	if next != "" {
		_, _ = fmt.Fprintf(p.Notes, "There are older messages: add --before %s, or --limit 0 for all.\n", cli.Escape(next))
	} else if p.rows == 0 && p.Format == Table {
		_, _ = fmt.Fprintln(p.Notes, "No archived message matches.")
	}
}

func (p *Printer) rowsTable(rows []archive.Row) error {
	var lines [][]string
	if len(rows) == 0 {
		return nil
	} else if !p.started {
		p.started, lines = true, [][]string{{"ULID", "TIME", "QOS", "RETAIN", "TOPIC", "PAYLOAD"}}
	}
	for _, row := range rows {
		lines = append(lines, []string{row.ULID, row.Time.Format(timeLayout), strconv.Itoa(row.QoS), yesNo(row.Retain), row.Topic, preview(row)})
	}
	table := cli.NewTable(p.Out, lines[0]...)
	for _, line := range lines[1:] {
		table.Row(line...)
	}
	return table.Flush()
}

// Row prints one message in full.
func (p *Printer) Row(row archive.Row) error {
	if p.Format != Table {
		return p.Rows([]archive.Row{row})
	}
	table := cli.NewTable(p.Out, "ULID", row.ULID)
	table.Row("Time", row.Time.Format(timeLayout))
	table.Row("Topic", row.Topic)
	table.Row("QoS", strconv.Itoa(row.QoS))
	table.Row("Retain", yesNo(row.Retain))
	table.Row("Headers", string(row.Headers))
	if row.Encoding == archive.EncodingText {
		table.Row("Payload", row.Payload)
	} else {
		table.Row("Payload (base64)", row.Payload)
	}
	return table.Flush()
}

// Payload prints a message's payload as it was published, except to a terminal.
func (p *Printer) Payload(row archive.Row) error {
	payload, err := row.Bytes()
	if err != nil {
		return err
	}
	if p.Terminal {
		payload = []byte(cli.EscapeLines(string(payload)) + "\n")
	}
	_, err = p.Out.Write(payload)
	return err
}

func preview(row archive.Row) string {
	if row.Encoding != archive.EncodingText {
		payload, _ := row.Bytes()
		return fmt.Sprintf("(binary, %s)", cli.Bytes(int64(len(payload))))
	}
	if start := fmt.Sprintf("%.*s", previewRunes, row.Payload); start != row.Payload {
		return start + "…"
	}
	return row.Payload
}

func yesNo(set bool) string {
	if set {
		return "yes"
	}
	return "no"
}

func bit(set bool) string {
	if set {
		return "1"
	}
	return "0"
}
