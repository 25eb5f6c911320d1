package report

import (
	"encoding/csv"
	"io"
	"math"
	"strings"
	"testing"

	"holdfast/internal/archive"
)

func row(topic, payload string) archive.Row {
	return archive.Row{ULID: "01ARZ3NDEKTSV4RRFFQ69G5FAV", Topic: topic, Payload: payload, Encoding: archive.EncodingText, Headers: []byte(`{}`)}
}

func TestCSVHoldsNoFormula(t *testing.T) {
	for text, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-2+3": "'-2+3", "@A1": "'@A1", " =1": "' =1", "\tx": "'\tx",
		"a=1": "a=1", "a,\"b\"\nc": "a,\"b\"\nc",
	} {
		var out strings.Builder
		printer := Printer{Out: &out, Format: CSV}
		for range 2 {
			if err := printer.Rows([]archive.Row{row(text, text)}); err != nil {
				t.Fatal(err)
			}
		}
		content, marked := strings.CutPrefix(out.String(), byteOrderMark)
		records, err := csv.NewReader(strings.NewReader(content)).ReadAll()
		if err != nil || !marked || len(records) != 3 || records[1][2] != want || records[2][3] != want {
			t.Errorf("%q gave %q (%v)", text, out.String(), err)
		}
	}
}

func TestNothingSteersATerminal(t *testing.T) {
	const hostile, controls = "\x1b[2J\u009b\u202e\x7f", "\x1b\u009b\u202e\x7f"
	for _, format := range []Format{Table, JSON, CSV} {
		var out strings.Builder
		printer := Printer{Out: &out, Notes: io.Discard, Format: format, Terminal: true}
		for _, err := range []error{
			printer.Rows([]archive.Row{row(hostile, hostile)}), printer.Row(row(hostile, hostile)), printer.Payload(row("", hostile)),
			printer.Result(archive.Result{Columns: []string{hostile}, Rows: [][]any{{hostile}}}),
		} {
			if err != nil {
				t.Fatal(err)
			}
		}
		if strings.ContainsAny(out.String(), controls) || !strings.Contains(out.String(), "[2J") {
			t.Errorf("%s printed %q", format, out.String())
		}
	}
}

func TestResultInEachFormat(t *testing.T) {
	result := archive.Result{Columns: []string{"z", "z", "a", "b", "c"}, Rows: [][]any{{int64(-1), "-1", nil, []byte{255}, math.Inf(1)}}}
	for format, want := range map[Format]string{
		Table: "z   z   a     b      c\n-1  -1  NULL  x'ff'  +Inf\n",
		JSON:  `{"z":-1,"z:1":"-1","a":null,"b":"/w==","c":"+Inf"}` + "\n",
		CSV:   byteOrderMark + "z,z,a,b,c\n-1,'-1,,x'ff',+Inf\n",
	} {
		var out strings.Builder
		if err := (&Printer{Out: &out, Format: format}).Result(result); err != nil || out.String() != want {
			t.Errorf("%s: got %q, %v; want %q", format, out.String(), err, want)
		}
	}
}
