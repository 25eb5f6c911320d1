package mosquitto

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"holdfast/router"
)

// mapping is `topic pattern [direction [qos [local-prefix remote-prefix]]]`.
type mapping struct {
	pattern, direction string
	qos                int
	local, remote      string
}

// cutPattern allows the quotes of Mosquitto 2.1 around a pattern with spaces.
func cutPattern(value string) (pattern string, rest []string, err error) {
	if quoted, ok := strings.CutPrefix(value, `"`); ok {
		pattern, after, closed := strings.Cut(quoted, `"`)
		if !closed {
			return "", nil, errors.New("the pattern has no closing quote")
		}
		return pattern, strings.Fields(after), nil
	}
	words := append(strings.Fields(value), "")
	return words[0], words[1:], nil
}

// parseMapping also returns the word in the place of the QoS, if that is not a number.
func parseMapping(value string) (m mapping, odd string, err error) {
	pattern, rest, err := cutPattern(value)
	words := []string{"out", "0", "", ""}
	for i, word := range rest[:min(len(rest), len(words))] {
		if word == "" || word[0] == '#' {
			break
		}
		if words[i] = word; word == `""` && i > 1 {
			words[i] = ""
		}
	}
	qos, isNumber := leadingNumber(words[1])
	if !isNumber {
		odd = words[1]
	}
	m = mapping{pattern: pattern, direction: strings.ToLower(words[0]), qos: int(min(qos, 3)), local: words[2], remote: words[3]}
	if err == nil {
		err = m.check()
	}
	return m, odd, err
}

func (m mapping) check() error {
	switch {
	case !slices.Contains([]string{"in", "out", "both"}, m.direction):
		return errors.New("the direction is not in, out or both")
	case m.qos < 0 || m.qos > 2:
		return errors.New("the QoS is not 0, 1 or 2")
	case strings.ContainsAny(m.local+m.remote, "+#"):
		return errors.New("a prefix cannot hold a wildcard")
	case m.direction != "in" && (isShared(m.local+m.pattern) || isShared(m.remote)):
		return errors.New("only an inbound route can have a shared filter")
	}
	for _, filter := range []string{m.local + m.pattern, m.remote + m.pattern} {
		if err := router.ValidateFilter(filter); err != nil {
			return fmt.Errorf("%q is not a valid filter: %w", filter, err)
		}
	}
	return nil
}

func isShared(filter string) bool { return strings.HasPrefix(filter, "$share/") }

// flow is one direction of a topic line.
type flow struct {
	filter     string
	qos        int
	strip, add string
}

func (im *importer) convertTopics(b block, s *session) []route {
	var in, out []flow
	for _, d := range b {
		if d.key != "topic" {
			continue
		}
		m, odd, err := parseMapping(d.value)
		if err != nil {
			d.skip("%v", err)
			continue
		}
		if d.carried = true; odd != "" {
			im.note("%s:%d: Mosquitto reads %s as the QoS 0, not as a prefix, and so did the import.", d.file, d.line, odd)
		}
		switch filter := m.remote + m.pattern; {
		case m.direction == "out":
		case isShared(filter): // no topic matches it as it stands, so Mosquitto never applies its prefixes
			in = append(in, flow{filter: filter, qos: m.qos})
		default:
			in = append(in, flow{filter, m.qos, m.remote, m.local})
		}
		if m.direction != "in" {
			out = append(out, flow{m.local + m.pattern, m.qos, m.local, m.remote})
		}
	}
	queuesQoS0 := im.global.isOn("queue_qos0_messages")
	inbound, outbound := oneCopyRoutes(in, true), oneCopyRoutes(out, false)
	for i := range inbound {
		r := &inbound[i]
		r.Name, r.From, r.To = fmt.Sprintf("%s-in-%d", s.Name, i+1), s.Name, router.Local
		r.queueQoS0(queuesQoS0)
	}
	for i := range outbound {
		r := &outbound[i]
		r.Name, r.From, r.To = fmt.Sprintf("%s-out-%d", s.Name, i+1), router.Local, s.Name
		if r.SyncRetained = s.Retain == nil; im.global.isOn("upgrade_outgoing_qos") {
			r.MinQoS = r.QoS
		}
		r.queueQoS0(queuesQoS0 || b.says("start_type", "lazy"))
	}
	return append(inbound, outbound...)
}

func (r *route) queueQoS0(wanted bool) {
	if wanted {
		r.MinQoS, r.QoS = max(r.MinQoS, 1), max(r.QoS, 1)
	}
}

// oneCopyRoutes gives each topic one route, by excluding from each those of the routes before it.
// As in Mosquitto, the first matching line that has a prefix decides the rewrite. The QoS is the
// highest of the lines that match. With keepFilters, a line that another covers still gets a
// route, because the upstream holds its filter.
func oneCopyRoutes(lines []flow, keepFilters bool) []route {
	var prefixed, plain, ordered []flow
	for _, f := range lines {
		if f.strip+f.add != "" {
			prefixed = append(prefixed, f)
		} else {
			plain = append(plain, f)
		}
	}
	for _, f := range append(prefixed, plain...) {
		at := slices.IndexFunc(ordered, func(earlier flow) bool { return earlier.covers(f) })
		switch {
		case at < 0:
			ordered = append(ordered, f)
		case f.covers(ordered[at]):
			ordered[at].qos = max(ordered[at].qos, f.qos)
		case keepFilters || f.qos > ordered[at].qos:
			f.strip, f.add = ordered[at].strip, ordered[at].add
			ordered = slices.Insert(ordered, at, f)
		}
	}
	routes := make([]route, len(ordered))
	for i, f := range ordered {
		r := &routes[i]
		if r.Filter, r.QoS = f.filter, f.qos; f.strip != f.add {
			r.StripPrefix, r.AddPrefix = f.strip, f.add
		}
		for j, earlier := range ordered[:i] {
			if !isShared(earlier.filter) && !isShared(f.filter) && router.Overlap(earlier.filter, f.filter) {
				r.Exclude, routes[j].QoS = append(r.Exclude, earlier.filter), max(routes[j].QoS, f.qos)
			}
		}
	}
	return routes
}

// covers leaves a shared filter apart, since the upstream sends a copy of its own for it.
func (f flow) covers(other flow) bool {
	return f.filter == other.filter || !isShared(f.filter) && !isShared(other.filter) && router.Match(f.filter, other.filter)
}
