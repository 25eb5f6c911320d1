package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

// goldenFile is a store of format 1 whose tree has a branch page and a value
// that spans pages. Its last write was that of "last".
const goldenFile = "testdata/v1.db"

func goldenValues() map[string][]byte {
	values := map[string][]byte{"long": bytes.Repeat([]byte("long "), 1000), "last": []byte("the newest value")}
	for i := range 12 {
		values[fmt.Sprintf("key %d", i)] = bytes.Repeat([]byte{byte('a' + i)}, 500)
	}
	return values
}

func golden(t testing.TB) []byte {
	content, err := os.ReadFile(goldenFile)
	must(t, err)
	return content
}

func storeWith(t testing.TB, content []byte) (*Store, string) {
	path := filepath.Join(t.TempDir(), "ledger.db")
	must(t, os.WriteFile(path, content, 0o600))
	return open(t, File(path)), path
}

// wholeOrRefused fails the test if the store reads as anything but the golden
// values, or if a refusal changes the file or keeps its lock.
func wholeOrRefused(t testing.TB, s *Store, path string, content []byte) (whole bool) {
	t.Helper()
	must(t, os.WriteFile(path, content, 0o600))
	values, err := s.Dump(t.Context())
	if err == nil {
		if !maps.EqualFunc(values, goldenValues(), bytes.Equal) {
			t.Fatalf("damage went unnoticed: read %d values", len(values))
		}
		return true
	}
	if _, err := s.Swap(t.Context(), nil, map[string][]byte{"a": {1}}); !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewer) {
		t.Fatalf("a write to a damaged store gave %v", err)
	}
	if after, _ := os.ReadFile(path); !bytes.Equal(after, content) {
		t.Fatal("a damaged file was changed")
	}
	return false
}

func TestGoldenFileReadsAndTakesWrites(t *testing.T) {
	s, path := storeWith(t, nil)
	if !wholeOrRefused(t, s, path, golden(t)) {
		t.Fatal("the golden file was refused")
	}
	put(t, s, "a", "1")
	wantValue(t, s, "last", "the newest value")
}

func TestEmptiedOrTruncatedFileIsRefused(t *testing.T) {
	s, path := storeWith(t, nil)
	for _, size := range []int{0, 1, 100, pageBytes, 2 * pageBytes, 3*pageBytes + 7, 6 * pageBytes} {
		if wholeOrRefused(t, s, path, golden(t)[:size]) {
			t.Errorf("%d bytes read as the whole store", size)
		}
	}
	if wholeOrRefused(t, s, path, make([]byte, 8*pageBytes)) {
		t.Error("zeros read as the whole store")
	}
}

func TestFileThatBoltReinitialisedIsRefused(t *testing.T) {
	s, path := storeWith(t, nil)
	db, err := bbolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, db.Close())
	_, _, err = s.Get(t.Context(), "a")
	wantError(t, err, ErrDamaged)
}

func TestDamagedMetaPageUndoesNothing(t *testing.T) {
	for page := range 2 {
		s, path := storeWith(t, golden(t))
		put(t, s, "last", "newer still")
		content, err := os.ReadFile(path)
		must(t, err)
		clear(content[page*pageBytes:][:pageBytes])
		must(t, os.WriteFile(path, content, 0o600))
		wantValue(t, s, "last", "newer still")
		put(t, s, "a", "1")
		wantValue(t, s, "last", "newer still")
	}
}

func TestAlteredValueOrKeyIsRefused(t *testing.T) {
	s, path := storeWith(t, nil)
	for old, altered := range map[string]string{"newest": "oldest", "key 7": "key_7"} {
		if wholeOrRefused(t, s, path, bytes.ReplaceAll(golden(t), []byte(old), []byte(altered))) {
			t.Errorf("%q for %q went unnoticed", altered, old)
		}
	}
}

func TestSeededDamageNeverMisleadsOrPanics(t *testing.T) {
	t.Parallel()
	s, path := storeWith(t, nil)
	random, sound, refused := rand.New(rand.NewPCG(1, 2)), golden(t), 0
	for range 500 {
		content := bytes.Clone(sound)
		// Small numbers at the start of a page make plausible counts and cycles.
		content[random.IntN(len(sound)/pageBytes)*pageBytes+random.IntN(96)] = byte(random.IntN(16))
		if !wholeOrRefused(t, s, path, content) {
			refused++
		}
	}
	if refused < 50 {
		t.Fatalf("only %d alterations hit anything", refused)
	}
}

func FuzzBoltFile(f *testing.F) {
	f.Add(uint32(3*pageBytes+10), []byte{0xff, 0xff})
	f.Add(uint32(16), []byte("not the magic"))
	s, path := storeWith(f, nil)
	sound := golden(f)
	f.Fuzz(func(t *testing.T, at uint32, damage []byte) {
		content := bytes.Clone(sound)
		copy(content[at%uint32(len(content)):], damage)
		wholeOrRefused(t, s, path, content)
	})
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	s, path := storeWith(t, golden(t))
	db, err := bbolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(storeBucket).Put(manifestKey, []byte{2}) }))
	must(t, db.Close())
	content, err := os.ReadFile(path)
	must(t, err)
	_, err = s.Init(t.Context())
	wantError(t, err, ErrNewer)
	if wholeOrRefused(t, s, path, content) {
		t.Fatal("a newer format was read")
	}
}

func TestLockedFileIsAnErrorThatSaysSo(t *testing.T) {
	s, path := storeWith(t, golden(t))
	s.backend = newBoltFile(path, 20*time.Millisecond)
	frozen, err := os.Open(path)
	must(t, err)
	must(t, unix.Flock(int(frozen.Fd()), unix.LOCK_EX))
	_, _, err = s.Get(t.Context(), "last")
	wantError(t, err, ErrLocked)
	if !strings.Contains(err.Error(), "frozen") || !s.failing.Load() {
		t.Errorf("error %q, failing %t", err, s.failing.Load())
	}
	must(t, frozen.Close())
	wantValue(t, s, "last", "the newest value")
}

func TestTruncationUnderTheMappingIsAnErrorAndFreesTheLock(t *testing.T) {
	s, path := storeWith(t, golden(t))
	err := s.backend.(boltFile).with(t.Context(), true, func(db *bbolt.DB) error {
		return db.View(func(tx *bbolt.Tx) error {
			must(t, os.Truncate(path, 2*pageBytes))
			_, _, err := load(tx)
			return err
		})
	})
	wantError(t, err, ErrDamaged)
	if !wholeOrRefused(t, s, path, golden(t)) {
		t.Fatal("the restored file was refused")
	}
}

func TestDeletedFileIsGoneByTheMarkerBesideIt(t *testing.T) {
	options := File(filepath.Join(t.TempDir(), "ledger.db"))
	options.DataDir = t.TempDir()
	put(t, open(t, options), "a", "1")
	must(t, os.Remove(options.Path))
	options.DataDir = t.TempDir() // as for a standby that has never run
	_, _, err := open(t, options).Get(t.Context(), "a")
	wantError(t, err, ErrGone)
}

func TestFolderIsNotMistakenForADamagedFile(t *testing.T) {
	dir := t.TempDir()
	if _, err := open(t, File(dir)).Init(t.Context()); err == nil || !strings.Contains(err.Error(), "not a file") || !exists(dir) {
		t.Fatalf("Init gave %v", err)
	}
}

func TestInitKeepsTheDamagedFile(t *testing.T) {
	s, _ := storeWith(t, []byte("damaged"))
	keptAs, err := s.Init(t.Context())
	must(t, err)
	if kept, _ := os.ReadFile(keptAs); string(kept) != "damaged" {
		t.Fatalf("%s holds %q", keptAs, kept)
	}
	put(t, s, "a", "1")
}
