package config

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/hbollon/go-edlib"
)

// Problem is one fault in a configuration, or one doubt about it.
type Problem struct {
	// Source is a file's name or an environment variable's.
	Source string `json:"source"`
	// Line counts from 1, and is 0 where there is none.
	Line    int    `json:"line,omitempty"`
	Key     string `json:"key,omitempty"`
	Message string `json:"message"`
}

func (p Problem) String() string {
	var where string
	switch {
	case p.Line > 0:
		where = fmt.Sprintf("%s:%d: ", p.Source, p.Line)
	case p.Source != "":
		where = p.Source + ": "
	}
	if p.Key != "" {
		where += p.Key + ": "
	}
	return where + p.Message
}

// Problems is the error of Load and Parse: everything that is wrong, in file order.
type Problems []Problem

func (ps Problems) Error() string {
	if len(ps) == 1 {
		return ps[0].String()
	}
	var text strings.Builder
	fmt.Fprintf(&text, "the config has %d errors:", len(ps))
	for _, p := range ps {
		text.WriteString("\n  " + p.String())
	}
	return text.String()
}

// origin is where a key was written.
type origin struct {
	source string
	line   int
	isEnv  bool
}

var listIndex = regexp.MustCompile(`\.(\d+)\b`)

func displayKey(key string) string { return listIndex.ReplaceAllString(key, "[$1]") }

func (o origin) problem(key, message string) Problem {
	return Problem{Source: o.source, Line: o.line, Key: displayKey(key), Message: message}
}

// originOf falls back on the nearest enclosing key, for one that is missing.
func (l *loader) originOf(key string) origin {
	for ; key != ""; key = parentKey(key) {
		if o, ok := l.origins[key]; ok {
			return o
		}
	}
	return origin{source: l.name}
}

// fail records an error at a key. Only a key's first counts, as the rest follow from it.
func (l *loader) fail(key, format string, args ...any) {
	l.failAt(l.originOf(key), key, format, args...)
}

func (l *loader) failAt(o origin, key, format string, args ...any) {
	for enclosing := key; enclosing != ""; enclosing = parentKey(enclosing) {
		if l.failed[enclosing] {
			return
		}
	}
	l.failed[key] = true
	l.problems = append(l.problems, o.problem(key, fmt.Sprintf(format, args...)))
}

func (l *loader) warn(key, format string, args ...any) {
	l.warnings = append(l.warnings, l.originOf(key).problem(key, fmt.Sprintf(format, args...)))
}

// nearest returns the candidate that word is most likely a mistake for, or "".
func nearest(word string, candidates []string) string {
	word = fold(word)
	best, bestDistance := "", max(1, len(word)/3)+1
	for _, candidate := range candidates {
		if d := edlib.OSADamerauLevenshteinDistance(word, fold(candidate)); d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	for _, candidate := range candidates {
		if best == "" && len(word) >= 4 && strings.Contains(fold(candidate), word) {
			best = candidate
		}
	}
	return best
}

// suggest names the nearest candidate, or else all of them.
func suggest(word string, candidates []string) string {
	if best := nearest(word, candidates); best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "use one of " + strings.Join(candidates, ", ")
}
