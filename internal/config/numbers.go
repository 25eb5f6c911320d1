package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"
	"time"
)

var (
	// quantity is a number and its unit, followed by any others, as in "1h 30m".
	quantity = regexp.MustCompile(`^\+?([\d.,_']+(?:e[+-]?\d{1,2})?)\s*(\pL*)\s*`)
	decimal  = regexp.MustCompile(`^(0|[1-9]\d*|(0|[1-9]\d*)?\.\d+)(e[+-]?\d+)?$`)
	// thousand could be 1000 or 1.
	thousand = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)
)

var byteUnits = unitTable(map[int64]string{
	1: "b byte bytes", 1e3: "kb", 1e6: "mb", 1e9: "gb", 1e12: "tb",
	kib: "kib ki", mib: "mib mi", gib: "gib gi", 1 << 40: "tib ti",
})

var timeUnits = unitTable(map[int64]string{
	1:                         "ns",
	int64(time.Microsecond):   "us µs μs",
	int64(time.Millisecond):   "ms msec millisecond milliseconds",
	int64(time.Second):        "s sec secs second seconds",
	int64(time.Minute):        "m min mins minute minutes",
	int64(time.Hour):          "h hr hrs hour hours",
	int64(24 * time.Hour):     "d day days",
	int64(7 * 24 * time.Hour): "w week weeks",
})

func unitTable(namesBySize map[int64]string) map[string]int64 {
	table := map[string]int64{}
	for size, names := range namesBySize {
		for _, name := range strings.Fields(names) {
			table[name] = size
		}
	}
	return table
}

// parseNumber reads a count, a size or a duration, and holds it to the field's bounds.
func (f *field) parseNumber(text string) (int64, error) {
	text = strings.Join(strings.Fields(text), " ")
	lower := strings.ToLower(text)
	if lower == "unlimited" || lower == "-1" {
		switch f.kind {
		case "byte_limit", "memory", "ttl", "session_ttl":
			return 0, nil
		case "expiry":
			return int64(NeverExpires), nil
		}
	}
	if lower == "auto" && f.kind == "memory" {
		return AutoMemory, nil
	}
	if lower == "auto" && f.kind == "auto_count" {
		return 0, nil
	}
	number, err := parseKind(f.kind, lower)
	if err != nil {
		return 0, fmt.Errorf("%q %w", text, err)
	}
	if least, err := parseKind(f.kind, f.min); err == nil && number < least {
		return 0, fmt.Errorf("%s is too small; use at least %s", text, f.min)
	}
	limit := f.max
	if limit == "" && f.kind == "count" {
		limit = "2147483647" // an int on every platform
	}
	if most, err := parseKind(f.kind, limit); err == nil && number > most {
		return 0, fmt.Errorf("%s is too large; use at most %s", text, limit)
	}
	return number, nil
}

func parseKind(kind, text string) (int64, error) {
	if strings.HasPrefix(text, "-") {
		return 0, errors.New("is negative; use a number from 0 up")
	}
	switch kind {
	case "count":
		return parseCount(text)
	case "auto_count":
		count, err := parseCount(text)
		if err != nil {
			err = fmt.Errorf("%w, or auto", err)
		}
		return count, err
	case "milliseconds":
		return parseCount(strings.TrimSuffix(text, "ms"))
	case "bytes":
		return parseBytes(text)
	case "byte_limit", "memory":
		size, err := parseBytes(text)
		if err == nil && size == 0 {
			err = errors.New("could mean nothing or everything; write a size such as 64MiB, or unlimited")
		}
		return size, err
	case "ttl", "session_ttl":
		return parseTTL(text, kind == "session_ttl")
	}
	d, err := parseDuration(text)
	if err == nil && kind != "duration" && d%int64(time.Second) != 0 {
		err = errors.New("is not a whole number of seconds, which MQTT needs; use one such as 30s")
	}
	if err == nil && kind == "expiry" && d > int64(NeverExpires) {
		err = errors.New("is longer than MQTT can say; write unlimited")
	}
	return d, err
}

func parseCount(text string) (int64, error) {
	match := quantity.FindStringSubmatch(text)
	if match == nil || match[0] != text || match[2] != "" {
		return 0, errors.New("is not a whole number; write digits only, such as 100")
	}
	return scale(match[1], 1)
}

func parseBytes(text string) (int64, error) {
	match := quantity.FindStringSubmatch(text)
	if match == nil || match[0] != text {
		return 0, errors.New("is not a size; write one such as 65536, 10MB or 16MiB")
	}
	unit, known := byteUnits[cmp.Or(match[2], "b")]
	if !known {
		return 0, errors.New("has an unclear unit; use kB, MB or GB for powers of 1000, or KiB, MiB or GiB for powers of 1024")
	}
	return scale(match[1], unit)
}

func parseDuration(text string) (int64, error) {
	var total int64
	for rest := text; ; {
		match := quantity.FindStringSubmatch(rest)
		switch {
		case text == "0":
			return 0, nil
		case match != nil && match[0] == text && match[2] == "":
			return 0, fmt.Errorf("has no unit; write %[1]ss for seconds, or %[1]sms, %[1]sm, %[1]sh or %[1]sd", match[1])
		case match == nil || timeUnits[match[2]] == 0:
			return 0, errors.New("is not a duration; write one such as 50ms, 30s, 5m, 1h30m or 7d")
		}
		part, err := scale(match[1], timeUnits[match[2]])
		if err != nil {
			return 0, err
		}
		if total += part; total < 0 {
			return 0, errTooLarge
		}
		if rest = rest[len(match[0]):]; rest == "" {
			return total, nil
		}
	}
}

// parseTTL also takes a bare number, which is seconds.
func parseTTL(text string, zeroAllowed bool) (int64, error) {
	if seconds, err := parseCount(text); err == nil {
		text = fmt.Sprint(seconds, "s")
	}
	d, err := parseDuration(text)
	switch {
	case errors.Is(err, errTooLarge), d > math.MaxInt32*int64(time.Second):
		return 0, errors.New("is too long; use at most 2147483647 seconds, or unlimited")
	case err != nil:
		return 0, err
	case d == 0 && !zeroAllowed:
		return 0, errors.New("would expire every message at once; write a duration such as 1h, or unlimited")
	}
	return max(d, int64(Immediately)), nil
}

func parseRate(text string) (float64, error) {
	number := strings.TrimSpace(strings.TrimSuffix(strings.ToLower(text), "/s"))
	if number == "unlimited" {
		return 0, nil
	}
	const millionth = 1e6
	if match := quantity.FindStringSubmatch(number); match != nil && match[0] == number && match[2] == "" {
		scaled, err := scale(match[1], millionth)
		if err != nil {
			return 0, fmt.Errorf("%q %w", text, err)
		}
		return float64(scaled) / millionth, nil
	}
	return 0, fmt.Errorf("%q is not a rate; write messages a second, such as 100 or 0.5, or unlimited", text)
}

var errTooLarge = errors.New("is too large; use a smaller number")

// scale multiplies exactly, and refuses spellings that people read in two ways.
func scale(number string, unit int64) (int64, error) {
	number = strings.ReplaceAll(number, "_", "")
	if strings.ContainsAny(number, ",'") || strings.Count(number, ".") > 1 || thousand.MatchString(number) {
		return 0, errors.New("has a separator that can be read in two ways; write thousands as 1000, and a fraction as 1.5")
	}
	if !decimal.MatchString(number) {
		return 0, errors.New("is not a plain decimal number; write it without leading zeros")
	}
	value, _ := new(big.Rat).SetString(number)
	value.Mul(value, new(big.Rat).SetInt64(unit))
	if unit == 1 && !value.IsInt() {
		return 0, errors.New("is not a whole number; leave out the fraction")
	}
	whole := new(big.Int).Quo(value.Num(), value.Denom())
	if !whole.IsInt64() {
		return 0, errTooLarge
	}
	return whole.Int64(), nil
}
