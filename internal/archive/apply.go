package archive

import (
	"database/sql"
	"slices"
	"strings"

	"holdfast/durability"
	"holdfast/router"
)

const (
	columnsPerRow = 6
	// rowsPerStatement spreads the cost of starting a statement and opening its four trees.
	rowsPerStatement = 64
)

// changes counts the rows of one commit.
type changes struct{ inserted, deleted int64 }

func (d *database) prepareInserts() (err error) {
	const insert, row = `INSERT OR IGNORE INTO msg (ulid, topic, payload, retain, qos, headers) VALUES `, `(?,?,?,?,?,?)`
	if d.insertOne, err = d.db.Prepare(insert + row); err != nil {
		return err
	}
	d.insertMany, err = d.db.Prepare(insert + row + strings.Repeat(","+row, rowsPerStatement-1))
	return err
}

// apply commits the entries, in order, together with the last one's ULID.
func (d *database) apply(entries []durability.Entry, excludeHeaders []string) (done changes, err error) {
	tx, err := d.db.Begin()
	if err != nil {
		return changes{}, err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.Exec(`UPDATE holdfast_progress SET applied_through = ?`, ulidOf(&entries[len(entries)-1].Message)); err != nil {
		return changes{}, err
	}
	rows := inserter{one: tx.Stmt(d.insertOne), many: tx.Stmt(d.insertMany), excludeHeaders: excludeHeaders}
	for len(entries) > 0 {
		var count int64
		length := leadingInserts(entries)
		if length > 0 {
			count, err = rows.insert(entries[:length])
			done.inserted += count
		} else {
			count, err = deleteRow(tx, &entries[0])
			done.deleted += count
		}
		if err != nil {
			return changes{}, explain(err)
		}
		entries = entries[max(length, 1):]
	}
	return done, tx.Commit()
}

func leadingInserts(entries []durability.Entry) int {
	for i := range entries {
		if entries[i].Tag != tagInsert {
			return i
		}
	}
	return len(entries)
}

type inserter struct {
	one, many      *sql.Stmt
	excludeHeaders []string
	args           []any
}

func (in *inserter) insert(entries []durability.Entry) (inserted int64, err error) {
	for len(entries) > 0 {
		statement, length := in.many, rowsPerStatement
		if len(entries) < length {
			statement, length = in.one, 1
		}
		in.args = slices.Grow(in.args[:0], length*columnsPerRow)
		for i := range length {
			in.add(&entries[i].Message)
		}
		count, err := affected(statement.Exec(in.args...))
		if err != nil {
			return 0, err
		}
		inserted, entries = inserted+count, entries[length:]
	}
	return inserted, nil
}

func (in *inserter) add(m *router.Message) {
	var payload, headers any // a string is stored as text, bytes as a blob, nil as NULL
	if isText(m.Payload) {
		payload = string(m.Payload)
	} else {
		payload = m.Payload
	}
	if object := headersJSON(m.Properties, in.excludeHeaders); object != "" {
		headers = object
	}
	in.args = append(in.args, ulidOf(m), m.Topic, payload, m.Retain, int64(m.QoS), headers)
}
