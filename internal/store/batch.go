package store

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// batcher serves the calls that wait with one opening of the file, which costs
// the same for one key as for all. A call joins only a batch that has not begun,
// so it sees every write that was made before it.
type batcher[Call any] struct {
	// turn is held by the goroutine that runs a batch.
	turn chan struct{}

	mu      sync.Mutex
	waiting []*pending[Call]
}

type pending[Call any] struct {
	call Call
	done chan struct{} // closed once err is set
	err  error
}

func newBatcher[Call any]() *batcher[Call] { return &batcher[Call]{turn: make(chan struct{}, 1)} }

// do has run serve the call, here or in another caller's batch. run calls take once
// it has the file, and its error is then that of all whom it took.
func (b *batcher[Call]) do(ctx context.Context, call Call, run func(take func() []Call) error) error {
	own := &pending[Call]{call: call, done: make(chan struct{})}
	b.mu.Lock()
	b.waiting = append(b.waiting, own)
	b.mu.Unlock()
	var err error
	select {
	case <-own.done:
	case <-ctx.Done():
		err = ctx.Err()
	case b.turn <- struct{}{}:
		err = b.lead(own, run)
	}
	if b.withdraw(own) {
		return err
	}
	<-own.done // a batch that has the file does not wait for anything else
	return own.err
}

func (b *batcher[Call]) lead(own *pending[Call], run func(take func() []Call) error) error {
	defer func() { <-b.turn }()
	select {
	case <-own.done:
		return nil
	default:
	}
	var taken []*pending[Call]
	take := func() (calls []Call) {
		b.mu.Lock()
		defer b.mu.Unlock()
		taken, b.waiting = b.waiting, nil
		for _, p := range taken {
			calls = append(calls, p.call)
		}
		return calls
	}
	err := run(take)
	if taken == nil && errors.Is(err, ErrLocked) {
		take() // or each in turn would wait for the lock as long again
	}
	for _, p := range taken {
		p.err = err
		close(p.done)
	}
	return err
}

// withdraw reports whether no batch has taken the call.
func (b *batcher[Call]) withdraw(own *pending[Call]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := len(b.waiting)
	b.waiting = slices.DeleteFunc(b.waiting, func(p *pending[Call]) bool { return p == own })
	return len(b.waiting) < before
}
