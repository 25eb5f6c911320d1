package router

import (
	"errors"
	"strings"
	"unicode/utf8"
)

const (
	sharePrefix    = "$share/"
	maxStringBytes = 65535
)

// ValidateTopic reports why a string cannot be the topic of a message.
func ValidateTopic(topic string) error {
	if strings.Contains(topic, "+") || strings.Contains(topic, "#") { // runs per message, and beats ContainsAny
		return errors.New("a topic cannot hold the wildcards + and #") // [MQTT-4.7.0-1]
	}
	return validateString(topic)
}

// ValidateFilter reports why a string cannot be subscribed to. It accepts
// shared filters, $share/group/filter.
func ValidateFilter(filter string) error {
	if err := validateString(filter); err != nil {
		return err
	}
	if rest, shared := strings.CutPrefix(filter, sharePrefix); shared {
		group, inner, _ := strings.Cut(rest, "/")
		if group == "" || inner == "" || strings.ContainsAny(group, "+#") { // [MQTT-4.8.2-1], [MQTT-4.8.2-2]
			return errors.New("a shared filter is $share/group/filter, with no wildcard in the group")
		}
		filter = inner
	}
	for more := true; more; {
		var level string
		level, filter, more = strings.Cut(filter, "/")
		switch {
		case strings.Contains(level, "#") && (level != "#" || more): // [MQTT-4.7.1-1]
			return errors.New("# must be the last level and stand alone, as in a/b/#")
		case strings.Contains(level, "+") && level != "+": // [MQTT-4.7.1-2]
			return errors.New("+ must fill a whole level, as in a/+/c")
		}
	}
	return nil
}

func validateString(s string) error {
	switch {
	case s == "":
		return errors.New("it is empty") // [MQTT-4.7.3-1]
	case len(s) > maxStringBytes:
		return errors.New("it is longer than 65,535 bytes") // [MQTT-4.7.3-3]
	case strings.ContainsRune(s, 0):
		return errors.New("it holds a NUL character") // [MQTT-4.7.3-2]
	case !utf8.ValidString(s):
		return errors.New("it is not valid UTF-8") // [MQTT-1.5.4-1]
	}
	return nil
}

// SplitShare splits $share/group/filter. Any other filter has the group "".
func SplitShare(filter string) (group, inner string) {
	if rest, shared := strings.CutPrefix(filter, sharePrefix); shared {
		if group, inner, ok := strings.Cut(rest, "/"); ok {
			return group, inner
		}
	}
	return "", filter
}

// UpstreamFilter returns the part of a session's filter that its deliveries' topics match, and whether
// the subscription is shared. Beside $share/group/ it knows EMQX's $queue/ and $exclusive/,
// which the local broker, like most others, takes as plain levels.
func UpstreamFilter(filter string) (inner string, shared bool) {
	if inner, ok := strings.CutPrefix(filter, "$queue/"); ok && inner != "" {
		return inner, true
	}
	if inner, ok := strings.CutPrefix(filter, "$exclusive/"); ok && inner != "" {
		return inner, false
	}
	group, inner := SplitShare(filter)
	return inner, group != ""
}

// Match reports whether a filter, shared or not, matches a topic.
func Match(filter, topic string) bool {
	_, filter = SplitShare(filter)
	return covers(filter, topic)
}

func covers(outer, inner string) bool {
	if hiddenByDollar(inner, outer) {
		return false
	}
	for {
		wide, outerRest, outerMore := strings.Cut(outer, "/")
		narrow, innerRest, innerMore := strings.Cut(inner, "/")
		switch {
		case wide == "#":
			return true
		case narrow == "#", wide != "+" && wide != narrow:
			return false
		case !innerMore:
			return !outerMore || outerRest == "#"
		case !outerMore:
			return false
		}
		outer, inner = outerRest, innerRest
	}
}

// Overlap reports whether some topic matches both filters. Share groups are ignored.
func Overlap(a, b string) bool {
	_, a = SplitShare(a)
	_, b = SplitShare(b)
	if hiddenByDollar(a, b) || hiddenByDollar(b, a) {
		return false
	}
	for {
		levelA, restA, moreA := strings.Cut(a, "/")
		levelB, restB, moreB := strings.Cut(b, "/")
		switch {
		case levelA == "#" || levelB == "#":
			return true
		case levelA != "+" && levelB != "+" && levelA != levelB:
			return false
		case !moreA || !moreB:
			return moreA == moreB || restA == "#" || restB == "#"
		}
		a, b = restA, restB
	}
}

// hiddenByDollar is [MQTT-4.7.2-1]: a leading wildcard does not match a leading $.
func hiddenByDollar(name, filter string) bool {
	return strings.HasPrefix(name, "$") && (strings.HasPrefix(filter, "#") || strings.HasPrefix(filter, "+"))
}
