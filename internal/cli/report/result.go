package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"

	"holdfast/internal/archive"
	"holdfast/internal/cli"
)

// Result prints the answer to an SQL statement. A blob is base64 in JSON, and
// x'…' in hexadecimal otherwise.
func (p *Printer) Result(result archive.Result) error {
	switch p.Format {
	case JSON:
		return p.resultJSON(result)
	case CSV:
		headings, records := make([]string, len(result.Columns)), make([][]string, len(result.Rows))
		for i, name := range result.Columns {
			headings[i] = inert(name)
		}
		for i, row := range result.Rows {
			records[i] = spell(row, "", inert)
		}
		return p.printCSV(headings, records)
	default:
		table := cli.NewTable(p.Out, result.Columns...)
		for _, row := range result.Rows {
			table.Row(spell(row, "NULL", func(text string) string { return text })...)
		}
		return table.Flush()
	}
}

func spell(row []any, null string, text func(string) string) []string {
	cells := make([]string, len(row))
	for i, value := range row {
		switch value := value.(type) {
		case nil:
			cells[i] = null
		case string:
			cells[i] = text(value)
		case []byte:
			cells[i] = fmt.Sprintf("x'%x'", value)
		default:
			cells[i] = fmt.Sprint(value)
		}
	}
	return cells
}

// resultJSON builds each object by hand to keep the columns in order.
func (p *Printer) resultJSON(result archive.Result) error {
	keys := distinct(result.Columns)
	for _, row := range result.Rows {
		object := bytes.NewBufferString("{")
		for i, value := range row {
			if number, ok := value.(float64); ok && math.IsInf(number, 0) { // JSON has no such number
				value = fmt.Sprint(number)
			}
			if i > 0 {
				object.WriteByte(',')
			}
			_ = printJSONLine(object, keys[i]) // a string into memory cannot fail
			object.WriteByte(':')
			if err := printJSONLine(object, value); err != nil {
				return err
			}
		}
		if err := printJSONLine(p.Out, json.RawMessage(object.String()+"}")); err != nil {
			return err
		}
	}
	return nil
}

// distinct numbers repeated names, as in topic, topic:1, so that no value hides another.
func distinct(names []string) []string {
	keys, taken := make([]string, len(names)), map[string]bool{}
	for i, name := range names {
		keys[i] = name
		for n := 1; taken[keys[i]]; n++ {
			keys[i] = fmt.Sprintf("%s:%d", name, n)
		}
		taken[keys[i]] = true
	}
	return keys
}
