package durability

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"holdfast/durability/internal/segment"
	"holdfast/internal/files/vfs"
	"holdfast/router"
)

var updateGolden = flag.Bool("update", false, "rewrite the golden files; only for a new format version")

// goldenLog has every kind of record and file.
func goldenLog(codec Codec) map[string]string {
	dir := newDisk(1 << 30)
	l := must(openSimulated(dir, Options{Codec: codec}))
	m := func(payload string) *router.Message {
		return &router.Message{
			Topic: "plant/température", Payload: []byte(payload), Properties: router.Properties{1, 1},
			ArrivedUnixMs: 1700000000000, ExpiresUnixMs: 1800000000000, QoS: 1, Retain: true,
		}
	}
	tx := l.Begin()
	a, b := tx.CreateQueue("client/a", KeepAll), tx.CreateQueue("client/b", KeepAttributes)
	tx.Put(a, "subscription", []byte("plant/#"))
	tx.Put(b, "gone", []byte{0, 255})
	for _, payload := range []string{"one", "two", "\x00\xff"} {
		check(tx.Append(m(payload), []Target{{a, "tag"}}, true))
	}
	tx.Remove(a, 2)
	tx.Commit()
	live, needed, err := l.checkpoint()
	check(errors.Join(err, l.store.Compact(needed, live.Has)))

	must(a.Take(ReadOptions{}, nil))
	tx = l.Begin()
	tx.Remove(a, 1)
	tx.Delete(b, "gone")
	tx.Put(b, "kept", []byte("yes"))
	tx.DeleteQueue(tx.CreateQueue("client/c", KeepAll))
	check(tx.Append(m("four"), []Target{{a, "\x01"}}, true))
	check(tx.Append(&router.Message{Topic: "state", Payload: []byte(`{"on": true}`)}, nil, true))
	tx.Commit()
	check(l.Close())
	return filesOf(dir)
}

func goldenFolder(codec Codec) string { return filepath.Join("testdata", "v1", string(codec)) }

func TestGoldenFiles(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec Codec) {
		written := goldenLog(codec)
		if *updateGolden {
			check(os.MkdirAll(goldenFolder(codec), 0o755))
			for name, content := range written {
				check(os.WriteFile(filepath.Join(goldenFolder(codec), name), []byte(content), 0o644))
			}
		}
		golden := filesOf(vfs.OS(goldenFolder(codec)))
		equal(t, "what this code writes", written, golden)
		equal(t, "what this code reads", observe(must(openSimulated(diskWith(golden), Options{}))), model{
			Queues: map[string]modelQueue{
				"client/a": {KeepAll, 5, map[string]string{"subscription": "plant/#"}, []modelEntry{{3, "tag", "\x00\xff", true}, {4, "\x01", "four", false}}},
				"client/b": {KeepAttributes, 1, map[string]string{"kept": "yes"}, nil},
			},
			Retained: map[string]string{"plant/température": "four", "state": `{"on": true}`},
		})
	})
}

// Whatever the files hold, salvage must give a log that then opens as it is.
func FuzzSalvage(f *testing.F) {
	for _, codec := range []Codec{CodecBinary, CodecJSON} {
		files := goldenLog(codec)
		f.Add(files[segment.CheckpointName], files[segment.Name(1)], files[segment.Name(2)])
	}
	f.Fuzz(func(t *testing.T, checkpoint, first, second string) {
		dir := diskWith(map[string]string{segment.CheckpointName: checkpoint, segment.Name(1): first, segment.Name(2): second})
		l, err := openSimulated(dir, Options{Salvage: true})
		if errors.Is(err, ErrNewerVersion) {
			return
		}
		salvaged := observe(must(l, err))
		check(l.Close())
		equal(t, "state after a restart", observe(must(openSimulated(dir, Options{}))).equals(salvaged), true)
	})
}
