package outbox

import (
	"time"

	"holdfast/durability"
)

// RoomFor returns the room that parking all the letters needs in the log, or
// ErrDeadLettersFull if together they exceed the budget.
func (d *DeadLetters) RoomFor(tx *durability.Tx, letters []Letter) (logBytes int, err error) {
	budgeted := 0
	for _, letter := range letters {
		letter.ParkedAt = time.Now()
		stored := encodeLetter(&letter)
		logBytes += tx.LogBytes(&stored, []durability.Target{{Queue: d.letters, Tag: letterVersion}}, false)
		if letter.Reason != ReasonUnmatched {
			budgeted += stored.Size()
		}
	}
	if budgeted > 0 && d.exceeds(budgeted) {
		return 0, ErrDeadLettersFull
	}
	return logBytes, nil
}
