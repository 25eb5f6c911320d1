package archive

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestACopyIsOfOneCommitWhileTheArchiveChanges(t *testing.T) {
	path, copyPath := filepath.Join(t.TempDir(), "archive.db"), filepath.Join(t.TempDir(), "copy.db")
	live, err := openDatabase(path)
	if err != nil {
		t.Fatal(err)
	}
	defer live.close()
	const rows = 500
	if _, err := live.db.Exec(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
		INSERT INTO msg (ulid, topic, payload) SELECT i, 't', hex(randomblob(500)) FROM n`, rows); err != nil {
		t.Fatal(err)
	}
	if err := Copy(t.Context(), path, func(bytes int64, content io.Reader) error {
		_, changeErr := live.db.Exec(`DELETE FROM msg; PRAGMA incremental_vacuum; PRAGMA wal_checkpoint`)
		file, err := io.ReadAll(content)
		if int64(len(file)) != bytes {
			t.Errorf("%d bytes were announced, and %d came", bytes, len(file))
		}
		return errors.Join(changeErr, err, os.WriteFile(copyPath, file, 0o600))
	}); err != nil {
		t.Fatal(err)
	}
	copied, err := openDatabase(copyPath)
	if err != nil {
		t.Fatal(err)
	}
	defer copied.close()
	var count int
	if err := errors.Join(quickCheck(t.Context(), copied.db), copied.db.QueryRow(`SELECT count(*) FROM msg`).Scan(&count)); err != nil || count != rows {
		t.Fatalf("the copy has %d rows: %v", count, err)
	}
}
