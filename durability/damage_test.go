package durability

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/durability/internal/record"
	"holdfast/durability/internal/segment"
	"holdfast/internal/files/faultfs"
	"holdfast/internal/files/vfs"
)

func newDisk(capacityBytes int64) *faultfs.Dir {
	return faultfs.New(rand.New(rand.NewPCG(1, 1)), capacityBytes)
}

func numbered(i int) string { return fmt.Sprintf("<%03d>", i) }

// fillSynced queues numbered messages in q, each in a synced commit of its own.
func fillSynced(l *Log, from, before int) (all []string) {
	q := queueOf(l, "q", KeepAll)
	for i := from; i < before; i++ {
		check(l.Wait(must(publish(l, message(numbered(i)), q)), Synced))
		all = append(all, numbered(i))
	}
	return all
}

func filesOf(dir vfs.Dir) map[string]string {
	files := map[string]string{}
	for _, info := range must(dir.List()) {
		if segment.IsLogFile(info.Name) {
			file := must(dir.Open(info.Name))
			files[info.Name] = string(must(io.ReadAll(io.NewSectionReader(file, 0, info.Bytes))))
			check(file.Close())
		}
	}
	return files
}

func diskWith(files map[string]string) *faultfs.Dir {
	dir := newDisk(1 << 30)
	for name, content := range files {
		must(must(dir.Create(name)).WriteAt([]byte(content), 0))
		dir.Edit(name, func(b []byte) []byte { return b })
	}
	check(dir.Sync())
	return dir
}

// damageText spoils the first occurrence of a text in a real folder, and says where it was.
func damageText(dir, text string) (path string, offset int64) {
	for name, content := range filesOf(vfs.OS(dir)) {
		if at := strings.Index(content, text); at >= 0 {
			file := must(os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0))
			must(file.WriteAt([]byte{'!'}, int64(at)))
			check(file.Close())
			return file.Name(), int64(at)
		}
	}
	panic("no file holds " + text)
}

// Every byte of a checkpoint, a compacted segment, an old segment and the tail is changed in turn.
func TestNoChangedByteGoesUnnoticed(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec Codec) {
		original := newDisk(1 << 30)
		l := must(openSimulated(original, Options{Codec: codec}))
		want := fillSynced(l, 0, 2)
		live, needed, err := l.checkpoint()
		check(errors.Join(err, l.store.Compact(needed, live.Has)))
		want = append(want, fillSynced(l, 2, 3)...)
		check(l.reclaim(false))
		want = append(want, fillSynced(l, 3, 5)...)
		check(l.Close())

		files, stride := filesOf(original), map[Codec]int{CodecBinary: 1, CodecJSON: 7}[codec]
		for name, content := range files {
			for offset := 0; offset < len(content); offset += stride {
				dir := diskWith(files)
				dir.Edit(name, func(b []byte) []byte { b[offset] ^= 1 << (offset % 8); return b })
				checkDamageIsContained(t, dir, name, int64(offset), want)
			}
		}
	})
}

func TestAChangedByteInAYoungLogCostsAtMostOneMessage(t *testing.T) {
	t.Parallel()
	for _, keep := range []Keep{KeepAll, KeepNothing} {
		original := newDisk(1 << 30)
		l := must(openSimulated(original, Options{}))
		tx := l.Begin()
		tx.SetKeep(tx.CreateQueue("q", keep), KeepAll)
		tx.Commit()
		want, files := fillSynced(l, 0, 3), filesOf(original)
		for offset := range len(files[segment.Name(1)]) {
			dir := diskWith(files)
			dir.Edit(segment.Name(1), func(b []byte) []byte { b[offset] ^= 1; return b })
			checkDamageIsContained(t, dir, segment.Name(1), int64(offset), want)
		}
	}
}

func checkDamageIsContained(t *testing.T, dir *faultfs.Dir, name string, offset int64, want []string) {
	where, before := fmt.Sprintf("%s at %d", name, offset), filesOf(dir)
	l, err := openSimulated(dir, Options{})
	if err == nil { // only the last Synced record has no later one to cover it
		equal(t, where, payloads(queueOf(l, "q", KeepAll)), want)
		equal(t, where+": torn", l.Stats().TornBytes > 0 && int64(len(before[name]))-offset < 100, true)
		return
	}
	refusal, _ := errors.AsType[*DamageError](err)
	if refusal == nil || !slices.ContainsFunc(refusal.Damage, func(d Damage) bool { return d.File == name && d.Offset <= offset && offset < d.Offset+d.Bytes }) {
		t.Fatalf("%s: %v", where, err)
	}
	equal(t, where+": files after the refusal", filesOf(dir), before)

	l = must(openSimulated(dir, Options{Salvage: true}))
	lost := int(l.Stats().LostMessages)
	check(l.Close())
	got := payloads(queueOf(must(openSimulated(dir, Options{})), "q", KeepAll))
	if len(got) < len(want)-1 || len(got) < len(want) && name == segment.CheckpointName {
		t.Fatalf("%s: salvage kept only %q", where, got)
	}
	if newestIsLost := slices.Equal(got, want[:len(want)-1]); !newestIsLost && lost != len(want)-len(got) {
		t.Fatalf("%s: salvage kept %q, yet reported %d lost", where, got, lost)
	}
}

func TestATornTailIsCutOff(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec Codec) {
		original := newDisk(1 << 30)
		l := must(openSimulated(original, Options{Codec: codec}))
		want := fillSynced(l, 0, 3)
		name := segment.Name(1)
		synced := len(filesOf(original)[name])
		check(l.Wait(must(publish(l, message("unsynced"), l.Queues("")...)), Written))
		whole := filesOf(original)[name]
		for cut := synced + 1; cut < len(whole); cut++ {
			for _, rest := range []string{"", strings.Repeat("\x00", 300), "garbage\n"} {
				dir := diskWith(map[string]string{name: whole[:cut] + rest})
				if strings.HasPrefix(whole[:cut]+rest, whole) {
					continue
				}
				l := must(openSimulated(dir, Options{Codec: codec}))
				equal(t, "torn bytes", l.Stats().TornBytes, int64(cut+len(rest)-synced))
				more := fillSynced(l, 3, 4)
				equal(t, "messages", payloads(must(openSimulated(dir, Options{})).Queues("")[0]), slices.Concat(want, more))
			}
		}
	})
}

func TestAMissingOrShortenedFileIsDamage(t *testing.T) {
	t.Parallel()
	original := newDisk(1 << 30)
	l := must(openSimulated(original, Options{MaxSegmentBytes: 300}))
	fillSynced(l, 0, 10)
	must2(l.checkpoint())
	fillSynced(l, 10, 20)
	files, newest := filesOf(original), l.store.Segments()[l.Stats().Segments-1].Number
	for name := range files {
		for what, spoil := range map[string]func(*faultfs.Dir){
			"missing": func(dir *faultfs.Dir) { check(dir.Remove(name)) },
			"empty":   func(dir *faultfs.Dir) { dir.Edit(name, func([]byte) []byte { return nil }) },
			"halved":  func(dir *faultfs.Dir) { dir.Edit(name, func(b []byte) []byte { return b[:len(b)/2] }) },
			"zeroed":  func(dir *faultfs.Dir) { dir.Edit(name, func(b []byte) []byte { clear(b); return b }) },
		} {
			if name == segment.Name(newest) && what == "halved" {
				continue // that is what a torn tail looks like
			}
			dir := diskWith(files)
			must(dir.Create(fmt.Sprint("newest-", newest)))
			spoil(dir)
			if l, err := openSimulated(dir, Options{}); err == nil && name == segment.CheckpointName && what == "missing" {
				equal(t, "replayed from the first segment", l.Queues("")[0].Len(), 20)
			} else if !errors.As(err, new(*DamageError)) || !strings.Contains(err.Error(), name) {
				t.Errorf("%s %s: %v", name, what, err)
			}
			check(must(openSimulated(dir, Options{Salvage: true})).Close())
			observe(must(openSimulated(dir, Options{})))
		}
	}
}

func must2[A, B any](_ A, _ B, err error) { check(err) }

func TestALostCheckpointIsNeverTakenForAnEmptyLog(t *testing.T) {
	t.Parallel()
	dir := newDisk(1 << 30)
	l := must(openSimulated(dir, Options{}))
	queueOf(l, "only in the checkpoint", KeepAll)
	must2(l.checkpoint())
	check(dir.Remove(segment.CheckpointName))
	if _, err := openSimulated(dir, Options{}); !errors.As(err, new(*DamageError)) {
		t.Fatal(err)
	}
}

func TestRepairKeepsWhatIsIntactAndReportsTheRest(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec Codec) {
		l := openLog(t, Options{Dir: t.TempDir(), Codec: codec})
		q := queueOf(l, "q", KeepAll)
		for i := range 8 {
			must(publish(l, message(numbered(i)), q))
		}
		tx := l.Begin()
		for index := range uint64(4) {
			tx.Remove(q, index)
		}
		tx.Commit()
		check(l.Close())
		damageText(l.options.Dir, numbered(1)) // already delivered
		path, _ := damageText(l.options.Dir, numbered(5))
		damaged := must(os.ReadFile(path))

		verified, repaired := must(Verify(l.options.Dir)), must(Repair(l.options))
		equal(t, "lost", verified.Lost, []Loss{{"q", 1}})
		equal(t, "damaged places", len(verified.Damage), 2)
		equal(t, "repair's findings", fmt.Sprint(repaired.Lost, repaired.Damage), fmt.Sprint(verified.Lost, verified.Damage))
		equal(t, "the file set aside", must(os.ReadFile(repaired.SetAside[0])), damaged)
		equal(t, "damage after the repair", len(must(Verify(l.options.Dir)).Damage), 0)
		equal(t, "kept", payloads(openLog(t, l.options).Queues("q")[0]), []string{numbered(3), numbered(4), numbered(6), numbered(7)})
	})
}

func TestACrashDuringSalvageLosesNothingMore(t *testing.T) {
	t.Parallel()
	original := newDisk(1 << 30)
	want := slices.Delete(fillSynced(must(openSimulated(original, Options{MaxSegmentBytes: 300})), 0, 12), 4, 5)
	files := filesOf(original)
	for name, content := range files {
		files[name] = strings.Replace(content, numbered(4), "!!!!!", 1)
	}
	for operations, struck := 0, true; struck; operations++ {
		dir := diskWith(files)
		dir.FailAfter(operations, faultfs.ErrDead)
		_, _ = openSimulated(dir, Options{Salvage: true})
		struck = dir.Struck() != ""
		dir.Restart(true)
		l := must(openSimulated(dir, Options{Salvage: true}))
		equal(t, "after a crash in "+dir.Struck(), payloads(l.Queues("q")[0]), want)
		tx := l.Begin()
		equal(t, "a new generation after a crash in "+dir.Struck(), tx.Generation() != "", true)
		tx.Commit()
	}
}

func TestDamageMetWhileReadingIsCountedAndDeliveryGoesOn(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec Codec) {
		l := openLog(t, Options{Dir: t.TempDir(), Codec: codec})
		want := slices.Delete(fillSynced(l, 0, 4), 1, 2)
		l = reopen(t, l)
		damageText(l.options.Dir, numbered(1))
		var got []string
		q := l.Queues("")[0]
		for next := uint64(0); q.Waiting() > 0; {
			taken := must(q.Take(ReadOptions{From: next, MaxCount: 1}, nil))
			got, next = append(got, string(taken.Entries[0].Message.Payload)), taken.Next
		}
		equal(t, "delivered", got, want)
		equal(t, "damaged and lost", []uint64{l.Stats().DamagedRecords, l.Stats().LostMessages}, []uint64{1, 1})
	})
}

func TestAPayloadThatHoldsALogDoesNotPassForRecords(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec Codec) {
		inner, dir := newDisk(1<<30), newDisk(1<<30)
		fillSynced(must(openSimulated(inner, Options{Codec: codec})), 0, 20)
		l := must(openSimulated(dir, Options{Codec: codec}))
		want := fillSynced(l, 0, 1)
		start := len(filesOf(dir)[segment.Name(1)])
		check(l.Wait(must(publish(l, message(filesOf(inner)[segment.Name(1)]), l.Queues("")...)), Written))
		dir.Edit(segment.Name(1), func(b []byte) []byte { clear(b[start : start+16]); return b })
		equal(t, "messages", payloads(must(openSimulated(dir, Options{})).Queues("")[0]), want)
	})
}

func TestANewerFormatIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	for _, codec := range []record.Codec{record.Binary, record.JSON} {
		for _, name := range []string{segment.Name(1), segment.CheckpointName} {
			header := record.Append(nil, &record.Record{Kind: record.Header, Numbers: record.Numbers{Version: record.Version + 1}})
			content := append((&record.Sealer{Codec: codec}).Seal(header, 0), "anything may follow"...)
			dir := diskWith(map[string]string{name: string(content)})
			before := dir.Operations()
			if _, err := openSimulated(dir, Options{Salvage: true}); !errors.Is(err, ErrNewerVersion) {
				t.Fatal(err)
			}
			equal(t, "changes", dir.Operations(), before)
		}
	}
}

func TestDumpShowsRecordsAndDamage(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec Codec) {
		l := openLog(t, Options{Dir: t.TempDir(), Codec: codec})
		fillSynced(l, 0, 2)
		path, _ := damageText(l.options.Dir, numbered(0))
		for _, path := range []string{path, l.options.Dir} {
			var out bytes.Buffer
			equal(t, "unreadable", must(Dump(&out, path)), 1)
			for _, part := range []string{`"kind":"damaged"`, `"payload":"<001>"`, `"queue_name":"q"`} {
				equal(t, part, strings.Contains(out.String(), part), true)
			}
		}
	})
}
