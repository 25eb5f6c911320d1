package router

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// What a piece of a template stands for. A positive number is that + of the filter.
const (
	literalPiece = 0
	restPiece    = -1
	invalidPiece = -2
)

// nextPiece cuts plain text, an escaped brace or a placeholder from the start of a template.
func nextPiece(template string) (piece int, text, remainder string) {
	switch brace := strings.IndexAny(template, "{}"); {
	case brace < 0:
		return literalPiece, template, ""
	case brace > 0:
		return literalPiece, template[:brace], template[brace:]
	case strings.HasPrefix(template, "{{"), strings.HasPrefix(template, "}}"):
		return literalPiece, template[:1], template[2:]
	}
	end := strings.IndexByte(template, '}')
	if end <= 0 {
		return invalidPiece, template[:1], template[1:]
	}
	text, remainder = template[:end+1], template[end+1:]
	if text == "{#}" {
		return restPiece, text, remainder
	}
	if number, err := strconv.ParseUint(text[1:end], 10, 16); err == nil && number > 0 {
		return int(number), text, remainder
	}
	return invalidPiece, text, remainder
}

// ValidateTemplate reports why a string cannot be the Topic of a route with the given, valid filter.
func ValidateTemplate(template, filter string) error {
	if err := validateString(template); err != nil {
		return err
	}
	_, filter = SplitShare(filter)
	levels := strings.Count(filter, "+")
	for template != "" {
		piece, text, remainder := nextPiece(template)
		switch template = remainder; {
		case piece == invalidPiece:
			return fmt.Errorf("%s is no placeholder: write {1} for the filter's first +, {#} for its #, and {{ or }} for a brace", text)
		case piece == literalPiece && strings.ContainsAny(text, "+#"):
			return errors.New("a topic cannot hold + or #: write {1} for the filter's first +, and {#} for its #")
		case piece == restPiece && !strings.HasSuffix(filter, "#"):
			return fmt.Errorf("{#} stands for the filter's #, and %q has none", filter)
		case piece > levels:
			return fmt.Errorf("%s stands for + number %d of the filter, and %q has %d", text, piece, filter, levels)
		}
	}
	return nil
}

// expandTemplate returns "" for a topic that the filter does not match.
func expandTemplate(template, filter, topic string) string {
	if !covers(filter, topic) {
		if filter, _ = UpstreamFilter(filter); !covers(filter, topic) {
			return ""
		}
	}
	expanded := make([]byte, 0, 128)
	for template != "" && len(expanded) <= maxStringBytes {
		piece, text, remainder := nextPiece(template)
		template = remainder
		found := true
		if piece != literalPiece {
			text, found = matchedBy(piece, filter, topic)
		}
		// a/# matches a, with no rest. The level of {#} then goes too, so that b/{#} gives b.
		switch last := len(expanded) - 1; {
		case found:
			expanded = append(expanded, text...)
		case last < 0:
			template = strings.TrimPrefix(template, "/")
		case expanded[last] == '/' && (template == "" || template[0] == '/'):
			expanded = expanded[:last]
		}
	}
	return string(expanded)
}

// matchedBy returns the part of a matching topic that a placeholder stands for.
func matchedBy(piece int, filter, topic string) (text string, found bool) {
	for more := true; more; {
		wildcard, filterRest, _ := strings.Cut(filter, "/")
		if wildcard == "#" {
			return topic, piece == restPiece
		}
		text, topic, more = strings.Cut(topic, "/")
		if filter = filterRest; wildcard == "+" && piece > 0 {
			if piece--; piece == 0 {
				return text, true
			}
		}
	}
	return "", false
}

// DestinationFilter returns a filter that covers the topics which the route produces.
func (r Route) DestinationFilter() string {
	filter := r.TopicFilter()
	rest, stripped := strings.CutPrefix(filter, r.StripPrefix)
	if wildcard := strings.IndexAny(filter, "+#"); !stripped && wildcard >= 0 && strings.HasPrefix(r.StripPrefix, filter[:wildcard]) {
		rest = "#" // the prefix reaches into a wildcard
	}
	pattern := r.AddPrefix + rest
	if r.Topic != "" {
		pattern = expandTemplate(r.Topic, filter, filter)
	}
	levels := strings.Split(pattern, "/")
	for i, level := range levels {
		if strings.Contains(level, "#") {
			return strings.Join(append(levels[:i], "#"), "/")
		} else if strings.Contains(level, "+") {
			levels[i] = "+"
		}
	}
	return strings.Join(levels, "/")
}
