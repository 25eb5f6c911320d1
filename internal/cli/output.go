package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// PrintJSON prints an indented JSON document.
func PrintJSON[Document any](w io.Writer, document Document) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}

// Escape spells out control characters and invalid bytes, so that a topic,
// payload or client ID cannot steer the terminal.
func Escape(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteRune(r)
		} else {
			quoted := strconv.Quote(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}

// EscapeLines is Escape for a text whose line breaks are its own.
func EscapeLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Escape(line)
	}
	return strings.Join(lines, "\n")
}

// Table prints aligned columns for people. It escapes every cell.
type Table struct{ columns *tabwriter.Writer }

// NewTable starts a table with a row of headings.
func NewTable(w io.Writer, headings ...string) *Table {
	t := &Table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	t.Row(headings...)
	return t
}

// Row adds a row.
func (t *Table) Row(cells ...string) {
	escaped := make([]string, len(cells))
	for i, cell := range cells {
		escaped[i] = Escape(cell)
	}
	_, _ = fmt.Fprintln(t.columns, strings.TrimRight(strings.Join(escaped, "\t"), "\t"))
}

// Flush prints the table.
func (t *Table) Flush() error { return t.columns.Flush() }

// Count spells a number with its noun, such as "1 replay" or "2 replays".
func Count[Number int | int64 | uint64](number Number, one, many string) string {
	if number == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", number, many)
}

// Bytes spells a size for people, such as "1.5 MiB".
func Bytes(size int64) string { return humanize.IBytes(uint64(max(size, 0))) }
