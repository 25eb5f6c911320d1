package archive

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/oklog/ulid/v2"
)

// schemaVersion is kept in PRAGMA user_version. Version 0 is a new file, or one
// from mqBase, whose msg table this is.
const schemaVersion = 1

const schema = `
CREATE TABLE IF NOT EXISTS msg (
  ulid    TEXT PRIMARY KEY,
  topic   TEXT NOT NULL,
  payload TEXT NOT NULL,
  retain  INTEGER DEFAULT 0,
  qos     INTEGER DEFAULT 0,
  headers TEXT
);
CREATE INDEX IF NOT EXISTS idx_msg_topic ON msg (topic);
CREATE INDEX IF NOT EXISTS idx_msg_topic_ulid ON msg (topic, ulid);
CREATE TABLE IF NOT EXISTS holdfast_progress (
  id              INTEGER PRIMARY KEY CHECK (id = 1),
  applied_through TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS holdfast_deletes (
  id    INTEGER PRIMARY KEY,
  topic TEXT NOT NULL UNIQUE,
  ulid  TEXT NOT NULL
);
INSERT OR IGNORE INTO holdfast_progress VALUES (1, '');`

// database is the writer's connection.
type database struct {
	db   *sql.DB
	file fs.FileInfo
	// appliedThrough is the ULID of the last insert or delete committed before opening.
	appliedThrough string
	// newest is the highest ULID that the file knew of when it was opened.
	newest ulid.ULID

	insertOne, insertMany *sql.Stmt
}

func openDatabase(path string) (*database, error) {
	file, err := createIfMissing(path)
	if err != nil {
		return nil, err
	}
	// Under WAL, only synchronous=FULL makes a commit survive a power cut.
	db, err := openFile(path, "rw", "busy_timeout(500)", "synchronous(FULL)", "fullfsync(1)",
		"cache_size(-16384)", "temp_store(MEMORY)", "journal_size_limit(67108864)", "wal_autocheckpoint(8192)")
	if err != nil {
		return nil, err
	}
	d := &database{db: db, file: file}
	for _, step := range []func() error{d.prepareSchema, d.readProgress, d.prepareInserts} {
		if err := step(); err != nil {
			d.close()
			return nil, explain(err)
		}
	}
	return d, nil
}

// createIfMissing makes the file itself, because SQLite would let everyone read it.
func createIfMissing(path string) (fs.FileInfo, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	// O_EXCL matters: closing a second descriptor would drop SQLite's locks.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	info, err := os.Stat(path)
	if err == nil && info.IsDir() {
		return nil, errors.New("it is a folder; archive.path must name a file")
	}
	return info, err
}

func readVersion(ctx context.Context, db *sql.DB) (version int, err error) {
	if err := db.QueryRowContext(ctx, `PRAGMA user_version`).Scan(&version); err != nil {
		return 0, err
	}
	if version > schemaVersion {
		return 0, fmt.Errorf("its schema has version %d, and this Holdfast knows only %d; upgrade Holdfast, or set archive.path to another file", version, schemaVersion)
	}
	return version, nil
}

// prepareSchema changes nothing until it knows that the file is one it may write.
func (d *database) prepareSchema() error {
	version, err := readVersion(context.Background(), d.db)
	if err != nil {
		return err
	}
	hasTable, err := d.checkTable()
	if err != nil {
		return err
	}
	// These two take effect only in an empty file. A commit writes five pages even
	// for one row, so their size decides the wear on flash.
	if version == 0 {
		if _, err := d.db.Exec(`PRAGMA page_size = 2048; PRAGMA auto_vacuum = INCREMENTAL`); err != nil {
			return err
		}
	}
	if _, err := d.db.Exec(`PRAGMA journal_mode = WAL`); err != nil || version == schemaVersion && hasTable {
		return err
	}
	_, err = d.db.Exec(fmt.Sprintf("BEGIN IMMEDIATE; %s PRAGMA user_version = %d; COMMIT", schema, schemaVersion))
	return err
}

// checkTable refuses a table msg that our rows would not fit.
func (d *database) checkTable() (exists bool, err error) {
	var columns, ours, required int
	err = d.db.QueryRow(`SELECT count(*), count(*) FILTER (WHERE ours), count(*) FILTER (WHERE required AND (NOT ours OR name = 'headers'))
		FROM (SELECT name, lower(name) IN ('ulid', 'topic', 'payload', 'retain', 'qos', 'headers') AS ours,
			"notnull" AND dflt_value IS NULL AS required FROM pragma_table_info('msg'))`).Scan(&columns, &ours, &required)
	switch {
	case err != nil || columns == 0:
		return false, err
	case ours < columnsPerRow:
		return true, errors.New("its table msg lacks one of the columns ulid, topic, payload, retain, qos and headers; add it, or set archive.path to another file")
	case required > 0:
		return true, errors.New("its table msg requires a value that a message may not have; drop that NOT NULL, or set archive.path to another file")
	}
	return true, nil
}

func (d *database) readProgress() error {
	var newestRow string
	// ULIDs from 1 on are beyond the year 3000: such a row was not stamped by a clock.
	err := d.db.QueryRow(`SELECT applied_through, coalesce((SELECT max(ulid) FROM msg WHERE ulid < '1'), '') FROM holdfast_progress`).
		Scan(&d.appliedThrough, &newestRow)
	for _, text := range []string{d.appliedThrough, newestRow} {
		if id, err := ulid.ParseStrict(text); err == nil && id.Compare(d.newest) > 0 {
			d.newest = id
		}
	}
	return err
}

func (d *database) isAt(path string) bool {
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, d.file)
}

// checkpoint moves the write-ahead file's content into the database, as far as readers allow.
func (d *database) checkpoint() error {
	_, err := d.db.Exec(`PRAGMA wal_checkpoint(TRUNCATE)`)
	return err
}

// close has no error to give: every commit was already durable.
func (d *database) close() { _ = d.db.Close() }
