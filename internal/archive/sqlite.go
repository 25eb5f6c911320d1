package archive

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"sync"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"holdfast/router"
)

// A driver of our own keeps mqtt_match out of an embedding program's databases.
var sqliteDriver = sync.OnceValue(func() *sqlite.Driver {
	d := &sqlite.Driver{}
	d.MustRegisterDeterministicScalarFunction("mqtt_match", 2, func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
		filter, _ := args[0].(string)
		topic, isText := args[1].(string)
		return isText && router.Match(filter, topic), nil
	})
	return d
})

type connector string

func (c connector) Connect(context.Context) (driver.Conn, error) {
	return sqliteDriver().Open(string(c))
}
func (connector) Driver() driver.Driver { return sqliteDriver() }

// openFile returns a pool of one connection. SQLite honours mode only in a
// file: URI, where ?, # and % in the path need escaping.
func openFile(path, mode string, pragmas ...string) (*sql.DB, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	uri := url.URL{Scheme: "file", Path: absolute, RawQuery: url.Values{"mode": {mode}, "_txlock": {"immediate"}, "_pragma": pragmas}.Encode()}
	db := sql.OpenDB(connector(uri.String()))
	db.SetMaxOpenConns(1)
	return db, nil
}

func hasCode(err error, code int) bool {
	var failure *sqlite.Error
	return errors.As(err, &failure) && failure.Code()&0xff == code
}

func isLocked(err error) bool {
	return hasCode(err, sqlite3.SQLITE_BUSY) || hasCode(err, sqlite3.SQLITE_LOCKED)
}

// IsDamage reports whether an error says that the file is damaged, or is no database.
func IsDamage(err error) bool {
	return hasCode(err, sqlite3.SQLITE_NOTADB) || hasCode(err, sqlite3.SQLITE_CORRUPT) || errors.Is(err, errCorrupt)
}

// explain adds the next step to the errors that a wrong or damaged file gives.
func explain(err error) error {
	if IsDamage(err) {
		return fmt.Errorf("%w; check archive.path, or move the file away to start a new archive", err)
	}
	return err
}

func affected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
