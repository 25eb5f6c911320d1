package archive

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"modernc.org/libc"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// SQL that comes over the API runs in a child process. SQLite's only memory limit is for a whole
// process, which here includes the archive's writer, and one of its operations cannot be interrupted.
const (
	// workerVariable makes this program a worker before its main runs, also when Holdfast is embedded.
	workerVariable = "_HOLDFAST_SQL_WORKER"

	// workerNiceness gives a tenth of a contested core. The lowest priority gives so little that even a small statement takes seconds.
	workerNiceness  = 10
	workerHeapBytes = 48 << 20
	// MaxTableRows and the others bound a Table.
	MaxTableRows  = 10_000
	maxTableBytes = 4 << 20
	maxCellBytes  = 256 << 10
)

// Table is the answer to a statement, as JSON.
type Table struct {
	Columns []string `json:"columns"`
	// A cell is null, a number, a string, or a largeCell.
	Rows [][]json.RawMessage `json:"rows"`
	// Truncated says that more rows were left out.
	Truncated bool `json:"truncated"`
}

// largeCell is a value that is no text, or only the start of one.
type largeCell struct {
	Text   string `json:"text,omitempty"`
	Base64 []byte `json:"base64,omitempty"`
	Bytes  int    `json:"bytes"`
}

type workerRequest struct {
	Path, Statement string
	MaxRows         int
}

type workerReply struct {
	Table Table
	Error string
}

// QueryApart is Query in a process of its own, with bounded memory. It ends that process when ctx ends.
func (r Reader) QueryApart(ctx context.Context, text string, maxRows int) (Table, error) {
	statement, err := oneStatement(text)
	if err != nil {
		return Table{}, err
	} else if maxRows < 1 || maxRows > MaxTableRows {
		return Table{}, fmt.Errorf("%w row limit %d: use 1 to %d", ErrInvalid, maxRows, MaxTableRows)
	} else if _, err := os.Stat(r.Path); err != nil {
		return Table{}, fmt.Errorf("no archive to read (archive.enabled starts one): %w", err)
	}
	output, err := runWorker(ctx, workerRequest{r.Path, statement, maxRows})
	var reply workerReply
	switch {
	case ctx.Err() != nil:
		return Table{}, ctx.Err()
	case err != nil:
		return Table{}, fmt.Errorf("the process that ran the statement failed: %w", err)
	case json.Unmarshal(output, &reply) != nil:
		return Table{}, errors.New("the process that ran the statement gave no answer")
	case reply.Error != "":
		return Table{}, fmt.Errorf("%w SQL: %s", ErrInvalid, strings.TrimPrefix(reply.Error, "invalid SQL: "))
	}
	return reply.Table, nil
}

func runWorker(ctx context.Context, request workerRequest) ([]byte, error) {
	program, err := os.Executable()
	if runtime.GOOS == "linux" {
		program, err = "/proc/self/exe", nil // this very program, also after an upgrade has replaced its file
	}
	if err != nil {
		return nil, err
	}
	var output bytes.Buffer
	worker := exec.CommandContext(ctx, program)
	worker.Args, worker.Env, worker.Stdout = []string{"holdfast-sql"}, append(os.Environ(), workerVariable+"=1"), &output
	input, err := worker.StdinPipe()
	if err == nil {
		err = worker.Start()
	}
	if err != nil {
		return nil, err
	}
	_ = json.NewEncoder(input).Encode(request) // Wait reports a worker that has gone
	err = worker.Wait()
	return output.Bytes(), err
}

func init() {
	if os.Getenv(workerVariable) == "" {
		return
	}
	var request workerRequest
	if json.NewDecoder(os.Stdin).Decode(&request) != nil {
		os.Exit(1)
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // it ends with the parent
		os.Exit(1)
	}()
	reply := workerReply{Table: Table{Rows: [][]json.RawMessage{}}}
	err := confineWorker()
	if err == nil {
		read := func(rows *sql.Rows) error { return reply.Table.read(rows, request.MaxRows) }
		// Sorting in memory keeps a statement from filling the disk that the log needs.
		err = Reader{request.Path}.query(context.Background(), request.Statement, 0, &reply.Table.Columns, read, "temp_store(MEMORY)")
	}
	if hasCode(err, sqlite3.SQLITE_NOMEM) || hasCode(err, sqlite3.SQLITE_TOOBIG) {
		reply.Error = fmt.Sprintf("it needs over %d MiB of memory; narrow it, or run it with `holdfast archive sql`", workerHeapBytes>>20)
	} else if err != nil {
		reply.Error = err.Error()
	}
	_ = json.NewEncoder(os.Stdout).Encode(reply)
	os.Exit(0)
}

// confineWorker bounds SQLite's memory, and lets the broker go first for the processor and for what memory is left.
func confineWorker() error {
	_ = syscall.Setpriority(syscall.PRIO_PROCESS, 0, workerNiceness)    // on Linux for this thread, to which init is tied
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0o600) // Linux only
	debug.SetMemoryLimit(workerHeapBytes / 2)
	tls := libc.NewTLS()
	defer tls.Close()
	on := libc.NewVaList(int32(1))
	defer libc.Xfree(tls, on)
	// The limit holds only while SQLite counts its memory, which the driver's build leaves off.
	if code := sqlite3.Xsqlite3_config(tls, sqlite3.SQLITE_CONFIG_MEMSTATUS, on); code != sqlite3.SQLITE_OK {
		return fmt.Errorf("cannot bound SQLite's memory: %s", sqlite.ErrorCodeString[int(code)])
	}
	sqlite3.Xsqlite3_hard_heap_limit64(tls, workerHeapBytes)
	return nil
}

func (t *Table) read(rows *sql.Rows, maxRows int) error {
	for size := 0; rows.Next(); {
		if t.Truncated = len(t.Rows) == maxRows || size >= maxTableBytes; t.Truncated {
			return nil
		}
		values, err := scanRow(rows, len(t.Columns))
		if err != nil {
			return err
		}
		cells := make([]json.RawMessage, len(values))
		for i, value := range values {
			cells[i] = encodeCell(value, min(maxCellBytes, maxTableBytes/4/len(values)))
			size += len(cells[i]) + 32
		}
		t.Rows = append(t.Rows, cells)
	}
	return rows.Err()
}

func encodeCell(value any, maxBytes int) (cell json.RawMessage) {
	switch v := value.(type) {
	case float64:
		if math.IsInf(v, 0) || math.IsNaN(v) {
			value = strconv.FormatFloat(v, 'g', -1, 64)
		}
	case []byte:
		value = largeCell{Base64: v[:min(len(v), maxBytes)], Bytes: len(v)}
	case string:
		if start := v[:min(len(v), maxBytes)]; !utf8.ValidString(v) {
			value = largeCell{Base64: []byte(start), Bytes: len(v)}
		} else if len(v) > maxBytes {
			value = largeCell{Text: strings.ToValidUTF8(start, ""), Bytes: len(v)}
		}
	}
	cell, _ = json.Marshal(value) // none of the driver's types can fail now
	return cell
}
