package mosquitto

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"holdfast/internal/config"
	"holdfast/router"
)

// mapping is `topic pattern [direction [qos [local-prefix remote-prefix]]]`.
type mapping struct {
	pattern, direction string
	qos                int
	local, remote      string
}

var mappingWord = regexp.MustCompile(`"[^"]*"|\S+`)

func parseMapping(value string) (mapping, error) {
	words := []string{"", "out", "0", "", ""}
	for i, word := range mappingWord.FindAllString(value, len(words)) {
		if i > 0 && word[0] == '#' {
			break
		}
		words[i] = strings.Trim(word, `"`)
	}
	m := mapping{
		pattern: words[0], direction: strings.ToLower(words[1]), qos: slices.Index([]string{"0", "1", "2"}, words[2]),
		local: words[3], remote: words[4],
	}
	switch {
	case !slices.Contains([]string{"in", "out", "both"}, m.direction):
		return m, errors.New("the direction is not in, out or both")
	case m.qos < 0:
		return m, errors.New("the QoS is not 0, 1 or 2")
	case strings.ContainsAny(m.local+m.remote, "+#"):
		return m, errors.New("a prefix cannot hold a wildcard")
	case m.direction != "in" && (strings.HasPrefix(m.local+m.pattern, "$share/") || strings.HasPrefix(m.remote, "$share/")):
		return m, errors.New("only an inbound route can have a shared filter")
	}
	for _, filter := range []string{m.local + m.pattern, m.remote + m.pattern} {
		if err := router.ValidateFilter(filter); err != nil {
			return m, fmt.Errorf("%q is not a valid filter: %w", filter, err)
		}
	}
	return m, nil
}

func (m mapping) route(from, sourcePrefix, to, destinationPrefix string) route {
	r := route{From: from, To: to, QoS: m.qos, Filter: sourcePrefix + m.pattern}
	_, sourcePrefix = router.SplitShare(sourcePrefix) // topics arrive without $share/group/
	if sourcePrefix != destinationPrefix {
		r.StripPrefix, r.AddPrefix = sourcePrefix, destinationPrefix
	}
	if to == router.Local {
		// Mosquitto's local sessions do not come along, so at first nobody is subscribed.
		r.OnNoSubscriber = config.NoSubscriberDeadLetter
	}
	return r
}

func convertTopics(b block, sessionName string) []route {
	var routes []route
	counts := map[string]int{}
	add := func(direction string, r route) {
		// Mosquitto holds one subscription per filter, so a repeated line sends no second copy.
		for i, earlier := range routes {
			if earlier.Name, earlier.QoS = "", r.QoS; earlier == r {
				routes[i].QoS = r.QoS
				return
			}
		}
		counts[direction]++
		r.Name = fmt.Sprintf("%s-%s-%d", sessionName, direction, counts[direction])
		routes = append(routes, r)
	}
	for _, d := range b {
		if d.key != "topic" {
			continue
		}
		m, err := parseMapping(d.value)
		if err != nil {
			d.skip("%v", err)
			continue
		}
		d.carried = true
		if m.direction != "out" {
			add("in", m.route(sessionName, m.remote, router.Local, m.local))
		}
		if m.direction != "in" {
			add("out", m.route(router.Local, m.local, sessionName, m.remote))
		}
	}
	return routes
}
