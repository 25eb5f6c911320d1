package outbox

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"holdfast/durability"
	"holdfast/router"
)

func openInMemory(t *testing.T, limit int64) *durability.Log {
	log, err := durability.Open(durability.Options{Disabled: true})
	if err != nil {
		t.Fatal(err)
	}
	log.Memory().SetLimit(limit)
	return log
}

func TestALaneInMemoryIsFullWhenTheBudgetIs(t *testing.T) {
	const limit, offered = 1 << 20, 3000
	for _, policy := range []Overflow{Reject, DropNewest, DropOldest} {
		log, dropped := openInMemory(t, limit), 0
		o := &Outbox{options: Options{Log: log, Observe: func(_ string, _ Fate, messages int) { dropped += messages }}}
		tx := log.Begin()
		lane := o.newLane("r", tx.CreateQueue("r", durability.KeepAll))
		lane.SetLimits(Limits{Overflow: policy})
		refused := 0
		for range offered {
			m := &router.Message{Topic: "t", Payload: make([]byte, 1000), QoS: 1}
			if !lane.Admits(m.Size()) {
				refused++
			} else if err := tx.Append(m, []durability.Target{lane.Target(router.Route{})}, false); err != nil {
				t.Fatal(err)
			}
			lane.Trim(tx)
		}
		tx.Commit()
		used := log.Memory().Used()
		if used > limit || used < limit/2 || lane.Len()+refused+dropped != offered || (dropped > 0) != (policy == DropOldest) {
			t.Errorf("%s: %d bytes in use, %d queued, %d refused, %d dropped", policy, used, lane.Len(), refused, dropped)
		}
	}
}

func TestDeadLettersInMemoryKeepToTheBudget(t *testing.T) {
	for reason, want := range map[string]error{ReasonRefused: ErrDeadLettersFull, ReasonUnmatched: nil} {
		log := openInMemory(t, 1<<20)
		letters, tx := OpenDeadLetters(log, nil), log.Begin()
		var err error
		for range 3000 {
			err = letters.Park(tx, &Letter{Reason: reason, Message: router.Message{Topic: "t", Payload: make([]byte, 1000)}})
		}
		if tx.Commit(); !errors.Is(err, want) || log.Memory().Used() > 1<<20 {
			t.Errorf("%s: got %v with %d bytes in use", reason, err, log.Memory().Used())
		}
	}
}

func TestAFilterDecodesOnlyTheLettersThatItWants(t *testing.T) {
	log := openInMemory(t, 0)
	letters, tx := OpenDeadLetters(log, nil), log.Begin()
	const others = 5000
	park := func(route, reason, detail string) {
		if err := letters.Park(tx, &Letter{Reason: reason, Detail: detail, Route: router.Route{Name: route}}); err != nil {
			t.Fatal(err)
		}
	}
	for range others {
		park("other", ReasonRefused, `"reason":"too_large"`)
	}
	park(`<a "b">`, ReasonTooLarge, "")
	park("other", ReasonTooLarge, "")
	park(`<a "b">`, ReasonUnmatched, "")
	tx.Commit()
	for filter, want := range map[[2]string]string{
		{"", ReasonTooLarge}: "5001 5002", {`<a "b">`, ""}: "5001 u1", {`<a "b">`, ReasonTooLarge}: "5001", {"", ReasonAbandoned}: "",
	} {
		var ids []string
		allocations := testing.AllocsPerRun(1, func() {
			ids = nil
			for letter, err := range letters.Matching("", filter[0], filter[1]) {
				if ids = append(ids, letter.ID); err != nil {
					t.Fatal(err)
				}
			}
		})
		if got := strings.Join(ids, " "); got != want || allocations > others/10 {
			t.Errorf("%s: got %q, want %q; %.0f allocations", fmt.Sprint(filter), got, want, allocations)
		}
	}
}
