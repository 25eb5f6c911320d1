package archive

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

var momentLayouts = []string{"2006-01-02T15:04:05Z07:00", "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

// ParseMoment reads one end of a time range: a date, a date and time, or an
// age such as 15m or 7d. A time without a zone is in UTC, as listings are.
// Empty text gives the zero time.
func ParseMoment(text string, now time.Time) (time.Time, error) {
	if text = strings.TrimSpace(text); text == "" {
		return time.Time{}, nil
	}
	// A time that is copied from a page may have its zone's name, and any kind of space.
	plain := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(text), "UTC"), "(UTC)")
	for _, layout := range momentLayouts {
		if moment, err := time.Parse(layout, strings.Join(strings.Fields(plain), "T")); err == nil {
			return moment, nil
		}
	}
	age := strings.TrimPrefix(text, "-")
	if number, inDays := strings.CutSuffix(age, "d"); inDays {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return now.Add(-time.Duration(days) * 24 * time.Hour), nil
		}
	}
	if duration, err := time.ParseDuration(age); err == nil && duration >= 0 {
		return now.Add(-duration), nil
	}
	return time.Time{}, fmt.Errorf("%w time %q: use an age such as 15m or 7d, a date such as 2026-03-01, or a time such as 2026-03-01T14:30:00+01:00", ErrInvalid, text)
}
