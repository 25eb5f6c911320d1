package mosquitto

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/files/textfile"
)

// directive is one line of mosquitto.conf. It is listed for the user unless it ends up carried.
type directive struct {
	file       string
	line       int
	key, value string
	carried    bool
	reason     string // why not, where the general reason for its key does not fit
	// undecided marks a protection that is lost, so that the result must not run as it is.
	undecided bool
}

func (d *directive) skip(format string, args ...any) {
	d.carried, d.reason = false, fmt.Sprintf(format, args...)
}

// leaveUndecided is skip for a line without which more would be open than before.
func (d *directive) leaveUndecided(format string, args ...any) {
	d.skip(format, args...)
	d.undecided = true
}

// word is the value of an option that takes one word, after which Mosquitto reads no further.
func (d *directive) word() string {
	if d == nil {
		return ""
	}
	word, _ := textfile.CutWord(d.value)
	return word
}

// block is the lines about one listener, one bridge, or the whole broker.
type block []*directive

// find returns the last line with one of the keys, or nil.
func (b block) find(keys ...string) *directive {
	for _, d := range slices.Backward(b) {
		if slices.Contains(keys, d.key) {
			return d
		}
	}
	return nil
}

// take marks the last line with one of the keys as carried, and returns it, or nil.
func (b block) take(keys ...string) *directive {
	var last *directive
	for _, d := range b {
		if slices.Contains(keys, d.key) {
			if last != nil && last.value != d.value {
				last.skip("%s:%d overrides it", d.file, d.line)
			}
			d.carried, last = d.reason == "", d
		}
	}
	return last
}

func (b block) text(keys ...string) string {
	if d := b.take(keys...); d != nil {
		return d.value
	}
	return ""
}

// number returns nil for a key that is absent or out of range.
func (b block) number(key string, least, most int64) *int64 {
	d := b.take(key)
	if d == nil {
		return nil
	}
	n, ok := leadingNumber(d.word())
	if !ok || n < least || n > most {
		d.skip("the value is not a number from %d to %d", least, most)
		return nil
	}
	return &n
}

var numberPrefix = regexp.MustCompile(`^[+-]?\d+`)

// leadingNumber reads a word as C's atoi does, or in the hexadecimal that Mosquitto 2.1 allows.
func leadingNumber(word string) (int64, bool) {
	base := 0
	if !strings.HasPrefix(word, "0x") {
		word, base = numberPrefix.FindString(word), 10
	}
	n, err := strconv.ParseInt(word, base, 64)
	return n, err == nil
}

// limit returns nil for an absent key, and 0 for no limit, which Mosquitto also reads a negative number as.
func (b block) limit(key string, most int64) *int64 {
	n := b.number(key, math.MinInt32, most)
	if n != nil {
		*n = max(*n, 0)
	}
	return n
}

func (b block) flag(key string, fallback bool) bool {
	d := b.take(key)
	if d == nil {
		return fallback
	}
	value, err := strconv.ParseBool(strings.ToLower(d.word()))
	if err != nil {
		d.leaveUndecided("the value is neither true nor false, so Mosquitto would not start; it was read as %t", fallback)
		return fallback
	}
	return value
}

// agrees carries a line whose value is what Holdfast does in any case.
func (b block) agrees(key string, values ...string) {
	if d := b.take(key); d != nil && !slices.Contains(values, strings.ToLower(d.word())) {
		d.carried = false
	}
}

func (b block) has(keys ...string) bool { return b.find(keys...) != nil }

// says reports whether the last line with the key has one of the values. It carries nothing.
func (b block) says(key string, values ...string) bool {
	return slices.Contains(values, strings.ToLower(b.find(key).word()))
}

func (b block) isOn(key string) bool { return b.says(key, "true", "1") }

func (b block) skip(reason string) {
	for _, d := range b {
		d.skip("%s", reason)
	}
}
