package archive

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// maxResultBytes also bounds any one value; MQTT allows a payload of this size.
const maxResultBytes = 256 << 20

var errReadOnly = fmt.Errorf("%w SQL: the archive is read-only here, so use SELECT, EXPLAIN or a PRAGMA that describes the schema", ErrInvalid)

// Result is the answer to an SQL statement.
type Result struct {
	Columns []string
	// A value in Rows is nil, int64, float64, string or []byte.
	Rows [][]any
	// Truncated says that more rows were left out.
	Truncated bool
}

// Query runs one statement that only reads, for as long as ctx lasts, and
// returns at most maxRows rows.
func (r Reader) Query(ctx context.Context, text string, maxRows int) (Result, error) {
	statement, err := oneStatement(text)
	if err != nil {
		return Result{}, err
	}
	if maxRows < 1 {
		return Result{}, fmt.Errorf("%w row limit %d: use 1 or more", ErrInvalid, maxRows)
	}
	// SQLite looks for an interrupt only between operations, and one operation
	// on a huge value can be slow. The caller does not wait for that.
	var result Result
	done := make(chan error, 1)
	go func() {
		done <- r.query(ctx, statement, uint64(maxRows)+1, &result.Columns, func(rows *sql.Rows) error { return result.read(rows, maxRows) })
	}()
	select {
	case <-ctx.Done():
		return Result{}, ctx.Err()
	case err := <-done:
		return result, err
	}
}

// query finds up to aheadRows rows before it reads any, unless that is 0: the driver
// lets a context cancel a query only until its first row.
func (r Reader) query(ctx context.Context, statement string, aheadRows uint64, columns *[]string, read func(*sql.Rows) error, pragmas ...string) error {
	db, err := r.open(ctx, pragmas...)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := confine(conn); err != nil {
		return err
	}
	if *columns, err = describe(conn, statement); err != nil {
		return err
	}
	switch firstKeyword(statement) {
	case "SELECT", "WITH", "VALUES":
		if aheadRows > 0 {
			statement = fmt.Sprintf("WITH holdfast_result AS MATERIALIZED (SELECT * FROM (%s) LIMIT %d) SELECT * FROM holdfast_result", statement, aheadRows)
		}
	case "EXPLAIN", "PRAGMA":
	default:
		return errReadOnly
	}
	rows, err := conn.QueryContext(ctx, statement)
	if err != nil {
		return err
	}
	defer rows.Close()
	return read(rows)
}

// confine adds what mode=ro lacks: it still allows ATTACH and VACUUM INTO,
// which create files, and temporary tables.
func confine(conn *sql.Conn) error {
	for limit, value := range map[int]int{sqlite3.SQLITE_LIMIT_ATTACHED: 0, sqlite3.SQLITE_LIMIT_LENGTH: maxResultBytes} {
		if _, err := sqlite.Limit(conn, limit, value); err != nil {
			return err
		}
	}
	return conn.Raw(func(driverConn any) error {
		registerer, ok := driverConn.(sqlite.AuthorizerRegisterer)
		if !ok {
			return errors.New("the SQLite driver has no authorizer")
		}
		return registerer.RegisterAuthorizer(allowReading)
	})
}

var (
	describingPragmas = []string{"table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo"}
	// readablePragmas would change something if they were given a value.
	readablePragmas = []string{"user_version", "page_count", "page_size", "freelist_count", "auto_vacuum", "journal_mode"}
)

func allowReading(action sqlite.AuthorizerActionCode, name, value, _, _ string) sqlite.AuthorizerReturnCode {
	switch action {
	case sqlite.AuthSelect, sqlite.AuthRead, sqlite.AuthFunction, sqlite.AuthRecursive:
		return sqlite.AuthorizerOK
	case sqlite.AuthPragma:
		name = strings.ToLower(name)
		if slices.Contains(describingPragmas, name) || value == "" && slices.Contains(readablePragmas, name) {
			return sqlite.AuthorizerOK
		}
	}
	return sqlite.AuthorizerDeny
}

// describe compiles the statement as it was given, without running it, so that
// errors and column names are its own.
func describe(conn *sql.Conn, statement string) (names []string, err error) {
	err = conn.Raw(func(driverConn any) error {
		describer, ok := driverConn.(interface {
			ColumnInfo(query string) ([]sqlite.ColumnInfo, error)
		})
		if !ok {
			return errors.New("the SQLite driver cannot describe a statement")
		}
		columns, err := describer.ColumnInfo(statement)
		for _, column := range columns {
			names = append(names, column.Name)
		}
		return err
	})
	if hasCode(err, sqlite3.SQLITE_AUTH) {
		return nil, errReadOnly
	}
	return names, err
}

func (r *Result) read(rows *sql.Rows, maxRows int) error {
	for size := 0; rows.Next(); {
		if r.Truncated = len(r.Rows) == maxRows || size >= maxResultBytes; r.Truncated {
			return nil
		}
		values, err := scanRow(rows, len(r.Columns))
		if err != nil {
			return err
		}
		r.Rows, size = append(r.Rows, values), size+sizeOf(values)
	}
	return rows.Err()
}

func scanRow(rows *sql.Rows, columns int) ([]any, error) {
	values, targets := make([]any, columns), make([]any, columns)
	for i := range values {
		targets[i] = &values[i]
	}
	return values, rows.Scan(targets...)
}

func sizeOf(values []any) (size int) {
	const overheadBytes = 32
	for _, value := range values {
		size += overheadBytes
		switch value := value.(type) {
		case string:
			size += len(value)
		case []byte:
			size += len(value)
		}
	}
	return size
}
