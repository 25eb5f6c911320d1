// Package report prints archived rows and SQL results as a table, JSON lines or CSV.
package report

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"

	"holdfast/internal/cli"
)

// Format is a way to print rows.
type Format string

// The formats.
const (
	Table Format = "table"
	JSON  Format = "json"
	CSV   Format = "csv"
)

// ParseFormat returns the format with the given name.
func ParseFormat(name string) (Format, error) {
	switch format := Format(strings.ToLower(name)); format {
	case Table, JSON, CSV:
		return format, nil
	case "jsonl":
		return JSON, nil
	}
	return "", fmt.Errorf("unknown format %q: use table, json or csv", name)
}

// byteOrderMark makes Excel read a CSV file as UTF-8.
const byteOrderMark = "\ufeff"

// Printer prints rows in one format.
type Printer struct {
	Out    io.Writer
	Format Format
	// Notes gets remarks for people, which would spoil Out for a script.
	Notes io.Writer
	// Terminal makes CSV spell out control characters, as the other formats always do.
	Terminal bool

	started bool
	rows    int
}

// printCSV prints the headings the first time only.
func (p *Printer) printCSV(headings []string, records [][]string) error {
	if !p.started {
		p.started, records = true, append([][]string{headings}, records...)
		if !p.Terminal {
			if _, err := io.WriteString(p.Out, byteOrderMark); err != nil {
				return err
			}
		}
	}
	for _, record := range records {
		for i := 0; p.Terminal && i < len(record); i++ {
			record[i] = cli.Escape(record[i])
		}
	}
	return csv.NewWriter(p.Out).WriteAll(records)
}

// inert puts an apostrophe before text that a spreadsheet would run as a formula.
func inert(text string) string {
	start := strings.TrimLeftFunc(text, unicode.IsSpace)
	if strings.IndexAny(start, "=+-@＝＋－＠") == 0 || strings.IndexAny(text, "\t\r") == 0 {
		return "'" + text
	}
	return text
}

// printJSONLine also escapes what JSON allows bare but a terminal obeys.
func printJSONLine[Document any](out io.Writer, document Document) error {
	var encoded, line bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(document); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r > '~' && r <= 0xffff && !unicode.IsGraphic(r) {
			fmt.Fprintf(&line, `\u%04x`, r)
		} else {
			line.WriteRune(r)
		}
	}
	_, err := out.Write(line.Bytes())
	return err
}
