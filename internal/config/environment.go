package config

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hbollon/go-edlib"
)

const (
	ownPrefix      = "HOLDFAST_"
	corefluxPrefix = "COREFLUX_"
)

var (
	reference = regexp.MustCompile(`\$\$\{|\$\{(\w+)(:-[^}]*)?\}|\$\{`)
	// serviceLink matches what Kubernetes sets for a Service such as holdfast-broker.
	serviceLink = regexp.MustCompile(`_(SERVICE_HOST|PORT)$|_PORT_`)
)

// expand replaces ${NAME} and ${NAME:-default}. $${ is a literal ${.
func (l *loader) expand(key, text string) (string, bool) {
	text = reference.ReplaceAllStringFunc(text, func(written string) string {
		match := reference.FindStringSubmatch(written)
		name, fallback := match[1], match[2]
		l.referenced[name] = true
		value, isSet := l.variable(name)
		switch {
		case written == "$${":
			return "${"
		case name == "":
			l.fail(key, "${ starts a variable, as in ${NAME}; write $${ for the characters themselves")
		case value == "" && fallback != "":
			return strings.TrimPrefix(fallback, ":-")
		case !isSet:
			l.fail(key, "the environment variable %s is not set; set it, or give a default as in ${%s:-value}", name, name)
		}
		return value
	})
	return text, !l.failed[key]
}

func (l *loader) variable(name string) (string, bool) {
	value, isSet := l.env[name]
	if !isSet && name == "HOSTNAME" { // shells set it, but do not export it
		host, err := os.Hostname()
		return host, err == nil
	}
	return value, isSet
}

// envLayer holds the overrides with one prefix. An empty variable counts as unset.
func (l *loader) envLayer(prefix string) layer {
	settings := layer{}
	for _, name := range slices.Sorted(maps.Keys(l.env)) {
		rest, ok := strings.CutPrefix(strings.ToUpper(name), prefix)
		value := l.env[name]
		if !ok || value == "" || prefix == corefluxPrefix && !strings.HasPrefix(rest, "DURABILITY_") {
			continue
		}
		if rest == "DURABILITY_FSYNC" {
			rest = "DURABILITY_FSYNC_POLICY"
		}
		key, f := l.findKey("", schema, strings.Split(rest, "_"))
		if f == nil {
			l.checkUnknownVariable(name, prefix, rest)
			continue
		}
		settings[key] = value
		if f.shape == words {
			settings[key] = strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
		}
		l.setByVariable(key, name)
	}
	return settings
}

func (l *loader) setByVariable(key, name string) {
	o := origin{source: "$" + name, isEnv: true}
	l.origins[key] = o
	for key = parentKey(key); key != "" && !l.isWritten(key); key = parentKey(key) {
		l.origins[key] = o
	}
}

// findKey matches the words of a variable's name against the keys below f. An
// item of a list goes by its index or its name.
func (l *loader) findKey(parent string, f *field, parts []string) (string, *field) {
	for end := 1; end <= len(parts); end++ {
		head, rest := strings.Join(parts[:end], "_"), parts[end:]
		name, child := l.itemIndex(parent, head), &field{shape: section, children: f.children}
		if f.shape != records {
			if child = f.child(head); child != nil {
				name = child.name
			}
		}
		if child == nil || name == "" {
			continue
		}
		if len(rest) == 0 && child.children == nil {
			return joinKey(parent, name), child
		}
		if key, found := l.findKey(joinKey(parent, name), child, rest); found != nil {
			return key, found
		}
	}
	return "", nil
}

// itemIndex accepts the index of an item, the one after the last, or an item's name.
func (l *loader) itemIndex(list, word string) string {
	for i := 0; ; i++ {
		index := strconv.Itoa(i)
		if word == index {
			return index
		}
		if !l.isWritten(joinKey(list, index)) {
			return ""
		}
		if name := l.settings.String(joinKey(list, index) + ".name"); name != "" && fold(name) == fold(word) {
			return index
		}
	}
}

// checkUnknownVariable refuses a name that was meant as an override. Others are
// left alone, since the environment is not ours only.
func (l *loader) checkUnknownVariable(name, prefix, rest string) {
	if l.referenced[name] || serviceLink.MatchString(rest) {
		return
	}
	var known []string
	inSection := false
	schema.walk("", func(key string, f *field) {
		variable := strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
		if f.children == nil && !listKey.MatchString(key) {
			known = append(known, variable)
		} else if f.children != nil && strings.HasPrefix(rest, variable+"_") {
			inSection = true
		}
	})
	best := nearest(rest, known)
	if !inSection && (best == "" || edlib.OSADamerauLevenshteinDistance(fold(rest), fold(best)) > 2) {
		return
	}
	advice := "unset it, or see docs/configuration.md for the names"
	if best != "" {
		advice = "did you mean " + prefix + best + "?"
	}
	l.problems = append(l.problems, Problem{Source: "$" + name, Message: "this variable names no key; " + advice})
}

var listKey = regexp.MustCompile(`^(sessions|routes|broker\.listeners)\.`)
