package archive

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/durability"
	"holdfast/internal/api/clock"
)

// latePrefix starts the feed's attributes that each hold a lateRows.
const latePrefix = "late/"

// lateRows were archived while the clock was behind, so their ULIDs are older
// than they are. Retention counts their age from when the clock was corrected.
type lateRows struct {
	Version         int    `json:"version"`
	FromUnixMs      uint64 `json:"from_unix_ms"`
	BeforeUnixMs    uint64 `json:"before_unix_ms"`
	CorrectedUnixMs int64  `json:"corrected_unix_ms"`
}

func (l lateRows) key() string { return latePrefix + strconv.FormatUint(l.FromUnixMs, 10) }

// FollowClock protects the rows since the start from retention, if the wall clock has been set forward.
func (a *Archive) FollowClock() {
	if a.ids == nil {
		return
	}
	tx := a.log.Begin()
	defer tx.Commit()
	g, offsetMs := a.ids, clock.OffsetMs()
	if offsetMs > g.clockOffsetMs && g.firstMs != 0 {
		late := lateRows{Version: 1, FromUnixMs: g.firstMs, BeforeUnixMs: g.ceilingMs, CorrectedUnixMs: a.now().UnixMilli()}
		value, _ := json.Marshal(late) // numbers always encode
		tx.Put(a.feed, late.key(), value)
	}
	g.clockOffsetMs = offsetMs
}

// spared returns the late rows that are younger than the cutoff, in order, and forgets the others.
func (a *Archive) spared(tx *durability.Tx, cutoff time.Time) (spared []lateRows) {
	var spent []string
	for key, value := range tx.Attributes(a.feed) {
		var late lateRows
		switch {
		case !strings.HasPrefix(key, latePrefix) || json.Unmarshal(value, &late) != nil:
		case late.CorrectedUnixMs < cutoff.UnixMilli() && a.ids != nil:
			spent = append(spent, key)
		default:
			spared = append(spared, late)
		}
	}
	for _, key := range spent {
		tx.Delete(a.feed, key)
	}
	slices.SortFunc(spared, func(a, b lateRows) int { return cmp.Compare(a.FromUnixMs, b.FromUnixMs) })
	return spared
}
