package consensus

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"testing"

	"holdfast/durability"
	"holdfast/internal/files/vfs"
	"holdfast/router"
)

var writeGolden = flag.Bool("write-golden", false, "write the entries in testdata/v1, which must not exist")

func emptyReplica(t testing.TB, codec durability.Codec) *durability.Replica {
	dir, options := vfs.OS(t.TempDir()), durability.Options{Codec: codec}
	log, err := durability.OpenDetached(dir, options)
	must(t, err)
	tx := log.Begin()
	tx.SetCluster("site")
	tx.Commit()
	must(t, log.Close())
	replica, err := durability.OpenReplica(dir, options, 0)
	must(t, err)
	t.Cleanup(func() { _ = replica.Close() })
	return replica
}

// firstProposal queues one message.
func firstProposal(t testing.TB, codec durability.Codec, epoch uint64, payload string) durability.Proposal {
	leader := emptyReplica(t, codec)
	leader.Lead(epoch)
	tx := leader.Log().Begin()
	must(t, tx.Append(&router.Message{Topic: "t", Payload: []byte(payload)}, []durability.Target{{Queue: tx.CreateQueue("q", durability.KeepAll)}}, false))
	tx.Commit()
	p, err := leader.Next()
	must(t, err)
	return p
}

func entriesOf(p durability.Proposal) [][]byte {
	return split(header{Epoch: p.Epoch, After: p.After, LeaseMs: 2000}, p.Records)
}

func expectApplied(t *testing.T, entries [][]byte, payload string, mark durability.Mark) {
	t.Helper()
	follower := emptyReplica(t, durability.CodecBinary)
	var parts assembler
	for _, entry := range entries {
		_, p, whole, err := parts.add(entry)
		if must(t, err); whole {
			must(t, follower.Apply(p))
		}
	}
	queued, err := follower.Log().Queues("q")[0].Peek(durability.ReadOptions{}, nil)
	if err != nil || len(queued) != 1 || string(queued[0].Message.Payload) != payload || follower.Mark() != mark {
		t.Fatalf("%d messages at %v: %v", len(queued), follower.Mark(), err)
	}
}

func TestGoldenEntries(t *testing.T) {
	for _, codec := range []durability.Codec{durability.CodecBinary, durability.CodecJSON} {
		path := "testdata/v1/" + string(codec) + ".entry"
		if _, err := os.Stat(path); *writeGolden && err != nil {
			must(t, os.MkdirAll("testdata/v1", 0o755))
			must(t, os.WriteFile(path, entriesOf(firstProposal(t, codec, 5, "21.5"))[0], 0o644))
		}
		entry, err := os.ReadFile(path)
		must(t, err)
		expectApplied(t, [][]byte{entry}, "21.5", durability.Mark{Epoch: 5, Number: 1})
	}
}

func TestOnlyWholeProposalsThatFollowCount(t *testing.T) {
	large := string(bytes.Repeat([]byte("x"), 2*maxPartBytes))
	lost := entriesOf(firstProposal(t, durability.CodecBinary, 5, large+"lost"))
	kept := entriesOf(firstProposal(t, durability.CodecBinary, 9, large))
	stale := entriesOf(firstProposal(t, durability.CodecBinary, 7, "stale"))
	entries := [][]byte{lost[0], lost[2], lost[0], lost[1]} // a gap, and then an end that never comes
	entries = append(append(append(entries, kept...), stale...), kept...)
	expectApplied(t, entries, large, durability.Mark{Epoch: 9, Number: 1})
}

func TestANewerEntryIsRefused(t *testing.T) {
	if _, _, _, err := new(assembler).add([]byte(`{"version":2,"epoch":"other"}` + "\n")); !errors.Is(err, ErrNewerEntry) {
		t.Fatal(err)
	}
}

func FuzzEntry(f *testing.F) {
	f.Add(entriesOf(firstProposal(f, durability.CodecBinary, 5, "21.5"))[0])
	f.Add(entriesOf(firstProposal(f, durability.CodecJSON, 5, "21.5"))[0])
	f.Fuzz(func(t *testing.T, entry []byte) {
		if _, p, whole, _ := new(assembler).add(entry); whole {
			follower := emptyReplica(t, durability.CodecBinary)
			if err := follower.Apply(p); err != nil && follower.Mark() != (durability.Mark{}) {
				t.Fatalf("the mark moved, though %v", err)
			}
		}
	})
}
