package durability

import (
	"crypto/rand"
	"errors"
	"io/fs"
)

// RewoundMarker names an empty file. Whoever puts an earlier copy of a log in its
// folder adds it, and the next Open then starts a new Generation.
const RewoundMarker = "rewound"

const generationQueue, generationKey = "holdfast/generation", "id"

// Generation changes when the log may have forgotten commits that were acknowledged:
// after a restore, a salvage, or a cluster's recovery from one member. It is empty until then.
// State that pairs with a peer's, such as packet IDs in flight, holds only within one.
func (tx *Tx) Generation() string {
	if q := tx.log.byName[generationQueue]; q != nil {
		return string(q.attributes[generationKey])
	}
	return ""
}

func (tx *Tx) newGeneration() {
	tx.Put(tx.CreateQueue(generationQueue, KeepAttributes), generationKey, []byte(rand.Text()))
}

func (l *Log) markRewound() error {
	marker, err := l.dir.Create(RewoundMarker)
	if err != nil {
		return err
	}
	return errors.Join(marker.Close(), l.dir.Sync())
}

// noticeRewind acts on a RewoundMarker. A crash meanwhile only starts another generation.
func (l *Log) noticeRewind() error {
	marker, err := l.dir.Open(RewoundMarker)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	tx := l.Begin()
	tx.newGeneration()
	if err := errors.Join(l.Wait(tx.Commit(), Synced), marker.Close()); err != nil {
		return err
	}
	return errors.Join(l.dir.Remove(RewoundMarker), l.dir.Sync())
}
