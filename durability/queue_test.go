package durability

import (
	"testing"

	"holdfast/router"
)

// The outbox relies on this to skip ahead in an empty queue without the lock.
func TestEntryIsCountedBeforeNextIndexPassesIt(t *testing.T) {
	log, err := Open(Options{Disabled: true})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	tx := log.Begin()
	q := tx.CreateQueue("q", KeepAll)
	tx.Commit()

	const messages = 300_000
	go func() {
		tx := log.Begin()
		defer tx.Commit()
		for range messages {
			_ = tx.Append(&router.Message{Topic: "t"}, []Target{{Queue: q}}, false)
		}
	}()
	for published := 0; published < messages; {
		published = int(q.NextIndex()) - 1
		if length, waiting := q.Len(), q.Waiting(); length < published || waiting < published {
			t.Fatalf("%d entries were published, but Len is %d and Waiting %d", published, length, waiting)
		}
	}
}
