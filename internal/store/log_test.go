package store

import (
	"errors"
	"path/filepath"
	"testing"

	"holdfast/durability"
	"holdfast/ledger"
)

func TestContractInTheLog(t *testing.T) {
	for name, check := range mapContract {
		t.Run(name, func(t *testing.T) {
			log, err := durability.Open(durability.Options{Dir: t.TempDir()})
			must(t, err)
			defer log.Close()
			check(t, func() ledger.Store { return InLog(log) })
		})
	}
}

func TestALedgerMovesIntoTheLogAndKeepsItsFormat(t *testing.T) {
	options := durability.Options{Dir: t.TempDir()}
	log, err := durability.Open(options)
	if err != nil {
		t.Fatal(err)
	}
	file := Open(File(filepath.Join(t.TempDir(), "ledger.db")))
	_, err = file.Swap(t.Context(), nil, map[string][]byte{"a": []byte("one"), "b": []byte("two")})
	if err = errors.Join(err, MoveIntoLog(t.Context(), file, log)); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ expected, want int64 }{{0, 0}, {1, 2}, {1, 0}} {
		got, err := InLog(log).Swap(t.Context(), map[string]int64{"a": c.expected}, map[string][]byte{"a": []byte("new"), "b": nil})
		if got != c.want || err != nil {
			t.Fatalf("expecting revision %d gave %d, %v", c.expected, got, err)
		}
	}
	if err = log.Close(); err == nil {
		log, err = durability.Open(options)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	if value, revision, err := InLog(log).Get(t.Context(), "a"); string(value) != "new" || revision != 2 || err != nil {
		t.Fatalf("%q at %d, %v", value, revision, err)
	}

	golden := map[string]string{"entry/a": "\x00\x00\x00\x00\x00\x00\x00\x02new", "manifest": "\x01\x00\x00\x00\x00\x00\x00\x00\x02"}
	tx := log.Begin()
	q := tx.CreateQueue("holdfast/ledger", durability.KeepAttributes)
	for key, value := range tx.Attributes(q) {
		if golden[key] != string(value) {
			t.Errorf("%s is stored as %q", key, value)
		}
		delete(golden, key)
	}
	tx.Put(q, "manifest", []byte{2})
	tx.Commit()
	if _, _, err := InLog(log).Get(t.Context(), "a"); !errors.Is(err, ErrNewer) || len(golden) > 0 {
		t.Fatalf("a newer format gave %v; not stored: %q", err, golden)
	}
}
