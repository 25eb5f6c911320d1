package archive

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"io"
)

const sizeQuery = `SELECT page_count * page_size FROM pragma_page_count, pragma_page_size`

// CopyBytes is how large a Copy would be now.
func CopyBytes(ctx context.Context, path string) (bytes int64, err error) {
	db, err := Reader{Path: path}.open(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { _ = db.Close() }()
	err = db.QueryRowContext(ctx, sizeQuery).Scan(&bytes)
	return bytes, err
}

// Copy checks the archive, and hands write its file as of one commit. Unlike
// Snapshot it needs no room on the disk. The archive may be in use.
func Copy(ctx context.Context, path string, write func(bytes int64, content io.Reader) error) error {
	db, err := Reader{Path: path}.open(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	if err := quickCheck(ctx, db); err != nil {
		return err
	}
	tx, err := db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	var bytes int64
	if err := tx.QueryRow(sizeQuery).Scan(&bytes); err != nil {
		return err
	}
	pages, err := tx.Query(`SELECT data FROM sqlite_dbpage ORDER BY pgno`)
	if err != nil {
		return fmt.Errorf("copy the archive %s: %w", path, err)
	}
	defer pages.Close()
	return write(bytes, &pageReader{pages: pages})
}

type pageReader struct {
	pages *sql.Rows
	rest  []byte // of the current page
}

func (r *pageReader) Read(p []byte) (count int, err error) {
	for count < len(p) {
		if len(r.rest) == 0 {
			if !r.pages.Next() {
				return count, cmp.Or(r.pages.Err(), io.EOF)
			}
			if err := r.pages.Scan(&r.rest); err != nil {
				return count, err
			}
		}
		copied := copy(p[count:], r.rest)
		count, r.rest = count+copied, r.rest[copied:]
	}
	return count, nil
}
