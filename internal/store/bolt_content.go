package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"

	"go.etcd.io/bbolt"
)

// The content of a bbolt file, with numbers big-endian:
//
//	bucket "entries":  key -> revision (8) | value
//	bucket "store":    "manifest" -> format version (1) | last revision (8) | CRC-32C (4)
//
// The checksum covers the manifest's first nine bytes and then every entry, so
// an entry that has vanished is noticed as surely as one that has changed.
var (
	entriesBucket = []byte("entries")
	storeBucket   = []byte("store")
	manifestKey   = []byte("manifest")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

const (
	revisionBytes     = 8
	manifestHeadBytes = 1 + revisionBytes
)

// load verifies the whole store. It returns the entries, and the last revision.
func load(tx *bbolt.Tx) (map[string]entry, int64, error) {
	var manifest []byte
	if bucket := tx.Bucket(storeBucket); bucket != nil {
		manifest = bucket.Get(manifestKey)
	}
	bucket := tx.Bucket(entriesBucket)
	switch {
	case len(manifest) > 0 && manifest[0] > formatVersion:
		return nil, 0, newer(int(manifest[0]))
	case len(manifest) < manifestHeadBytes || bucket == nil:
		return nil, 0, damaged(errors.New("it has been emptied, or is not a Holdfast ledger"))
	}
	last := int64(binary.BigEndian.Uint64(manifest[1:]))
	if !bytes.Equal(manifest, manifestOf(bucket, last)) {
		return nil, 0, damaged(errors.New("its checksum does not match"))
	}
	entries := make(map[string]entry)
	err := bucket.ForEach(func(key, stored []byte) error {
		if len(stored) < revisionBytes {
			return damaged(errors.New("an entry has no revision"))
		}
		entries[string(key)] = entry{bytes.Clone(stored[revisionBytes:]), int64(binary.BigEndian.Uint64(stored))}
		return nil
	})
	return entries, last, err
}

// save deletes the entries whose value is nil.
func save(tx *bbolt.Tx, write map[string]entry, lastRevision int64) error {
	entries, err := tx.CreateBucketIfNotExists(entriesBucket)
	if err != nil {
		return err
	}
	for key, e := range write {
		if e.value == nil {
			err = entries.Delete([]byte(key))
		} else {
			err = entries.Put([]byte(key), append(binary.BigEndian.AppendUint64(nil, uint64(e.revision)), e.value...))
		}
		if err != nil {
			return err
		}
	}
	store, err := tx.CreateBucketIfNotExists(storeBucket)
	if err != nil {
		return err
	}
	return store.Put(manifestKey, manifestOf(entries, lastRevision))
}

func manifestOf(entries *bbolt.Bucket, revision int64) []byte {
	manifest := binary.BigEndian.AppendUint64([]byte{formatVersion}, uint64(revision))
	sum := crc32.Checksum(manifest, castagnoli)
	var length [4]byte
	_ = entries.ForEach(func(key, stored []byte) error {
		for _, part := range [][]byte{key, stored} {
			binary.BigEndian.PutUint32(length[:], uint32(len(part)))
			sum = crc32.Update(crc32.Update(sum, castagnoli, length[:]), castagnoli, part)
		}
		return nil
	})
	return binary.BigEndian.AppendUint32(manifest, sum)
}
