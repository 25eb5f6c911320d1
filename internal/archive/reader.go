package archive

import (
	"context"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"
)

var (
	// ErrNotFound is wrapped when no row has the ULID asked for.
	ErrNotFound = errors.New("no archived message")
	// ErrInvalid is wrapped when a request makes no sense, whatever the archive holds.
	ErrInvalid = errors.New("invalid")
)

// Reader reads an archive file, whether or not a process is writing it. Each
// call has a read-only connection of its own.
type Reader struct{ Path string }

// How Row.Payload is spelled.
const (
	EncodingText   = "text"
	EncodingBase64 = "base64"
)

// Row is one archived message.
type Row struct {
	ULID string `json:"ulid"`
	// Time is the millisecond in the ULID.
	Time     time.Time `json:"time"`
	Topic    string    `json:"topic"`
	Payload  string    `json:"payload"`
	Encoding string    `json:"payload_encoding"`
	Retain   bool      `json:"retain"`
	QoS      int       `json:"qos"`
	// Headers is always a JSON object.
	Headers json.RawMessage `json:"headers"`
}

func (r *Row) setPayload(payload []byte) {
	if isText(payload) {
		r.Payload, r.Encoding = string(payload), EncodingText
	} else {
		r.Payload, r.Encoding = base64.StdEncoding.EncodeToString(payload), EncodingBase64
	}
}

// Bytes returns the payload as it was published.
func (r *Row) Bytes() ([]byte, error) {
	if r.Encoding == EncodingBase64 {
		return base64.StdEncoding.DecodeString(r.Payload)
	}
	return []byte(r.Payload), nil
}

func (r Reader) open(ctx context.Context, pragmas ...string) (*sql.DB, error) {
	if _, err := os.Stat(r.Path); err != nil {
		return nil, fmt.Errorf("no archive to read (archive.enabled starts one): %w", err)
	}
	db, err := openFile(r.Path, "ro", append(pragmas, "busy_timeout(5000)")...)
	if err != nil {
		return nil, err
	}
	if _, err := readVersion(ctx, db); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("archive %s: %w", r.Path, explain(err))
	}
	return db, nil
}

// Get returns the row with a ULID, given in either letter case.
func (r Reader) Get(ctx context.Context, id string) (Row, error) {
	id, err := parseULID(id)
	if err != nil {
		return Row{}, err
	}
	db, err := r.open(ctx)
	if err != nil {
		return Row{}, err
	}
	defer func() { _ = db.Close() }()
	row, err := readRow(ctx, db, id)
	if errors.Is(err, sql.ErrNoRows) {
		return Row{}, fmt.Errorf("%w has the ULID %s: it may be excluded, deleted, past retention, not flushed yet, or from another node", ErrNotFound, id)
	}
	return row, err
}

func parseULID(text string) (string, error) {
	id, err := ulid.ParseStrict(strings.TrimSpace(text))
	if err != nil {
		return "", fmt.Errorf("%w ULID %q: one has 26 letters and digits, such as 01ARZ3NDEKTSV4RRFFQ69G5FAV", ErrInvalid, text)
	}
	return id.String(), nil
}

func readRow(ctx context.Context, db *sql.DB, id string) (Row, error) {
	row := Row{ULID: id}
	var payload []byte
	var headers string
	err := db.QueryRowContext(ctx, `SELECT topic, payload, coalesce(retain, 0) != 0, coalesce(qos, 0), coalesce(headers, '') FROM msg WHERE ulid = ?`, id).
		Scan(&row.Topic, &payload, &row.Retain, &row.QoS, &headers)
	if err != nil {
		return Row{}, err
	}
	if parsed, err := ulid.Parse(id); err == nil {
		row.Time = parsed.Timestamp().UTC()
	}
	row.setPayload(payload)
	row.Headers = headersObject(headers)
	return row, nil
}

// headersObject keeps headers that another program wrote in another form under the key "".
func headersObject(stored string) json.RawMessage {
	switch {
	case stored == "":
		return json.RawMessage(`{}`)
	case stored[0] == '{' && json.Valid([]byte(stored)):
		return json.RawMessage(stored)
	}
	return append(appendJSONString([]byte(`{"":`), stored), '}')
}
