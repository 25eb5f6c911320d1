package outbox

// LastNumbers returns the numbers in the IDs of the last letter and the last unmatched
// delivery that were ever parked, or 0. Later ones have higher numbers.
func (d *DeadLetters) LastNumbers() (letter, unmatched uint64) {
	return d.letters.NextIndex() - 1, d.unmatched.NextIndex() - 1
}
