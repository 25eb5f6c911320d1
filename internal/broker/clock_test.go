package broker

import (
	"strconv"
	"testing"
	"time"

	"holdfast/internal/api"
	"holdfast/router"
)

const tenDaysMs = 10 * 24 * 3600 * 1000

// retainAhead is retainMany before a start with a clock that is ten days slow.
func (r *rig) retainAhead() {
	batch := r.start().Begin()
	defer batch.Commit()
	for n := range many {
		m := &router.Message{Topic: "r/" + strconv.Itoa(n), Payload: []byte(strconv.Itoa(n)), QoS: 1, ArrivedUnixMs: batch.nowUnixMs + tenDaysMs}
		r.must(batch.tx.Append(m, nil, true))
	}
}

// restartAhead is a crash after the wall clock was set forward.
func (r *rig) restartAhead(byMs int64) {
	r.wait(time.Second)
	r.crash()
	r.wait(time.Duration(byMs) * time.Millisecond)
}

func TestAWrongClock(t *testing.T) {
	check(t, []rule{
		{"slow clock", "stored retained values are not taken for newer than a subscription", func(r *rig) {
			r.retainAhead()
			r.connect("s", persistent, receiveMax(1)).subscribe("r/#", 1).peek("0")
			r.crash()
			r.connect("s", persistent, receiveMax(100)).takeRetained(0, 1)
		}},
		{"slow clock", "stored retained values can be deleted", func(r *rig) {
			r.retainAhead()
			result, err := r.broker.DeleteRetained(r.Context(), api.RetainedDeletion{Filter: "r/7", LocalOnly: true})
			r.must(err)
			equal(r, "result", result, api.RetainedDeleted{Deleted: 1})
		}},
		{"corrected clock", "the retained values that a session is owed survive a restart", func(r *rig) {
			since := time.Now().UnixMilli()
			r.retainMany(1, "")
			r.connect("s", persistent, receiveMax(1)).subscribe("r/#", 1).peek("0")
			r.broker.SetClockOffset(tenDaysMs, since)
			r.restartAhead(tenDaysMs)
			r.connect("s", persistent, receiveMax(100)).takeRetained(0, 1)
		}},
		{"corrected clock", "sessions from before the start expire in slices", func(r *rig) {
			r.sliceAlways()
			for n := range 300 {
				r.connect(strconv.Itoa(n), expiry(3600)).disconnect()
			}
			r.wait(time.Second)
			before := r.log.End()
			r.broker.SetClockOffset(tenDaysMs, time.Now().UnixMilli())
			defer r.connect("stays", persistent) // or the log's own record of the correction looks like a leak
			equal(r, "sessions", r.broker.Stats().Sessions, 0)
			equal(r, "several commits", r.log.End()-before > 5, true)
		}},
	})
}
