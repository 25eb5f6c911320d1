package guarantees

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"holdfast/internal/cli"
	"holdfast/internal/config"
)

const maxNamedRoutes = 10

// shared is a weakness with the routes that have it.
type shared struct {
	Weakness
	routes []string
}

func (s shared) routeNames() string {
	if extra := len(s.routes) - maxNamedRoutes; extra > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(s.routes[:maxNamedRoutes], ", "), extra)
	}
	return strings.Join(s.routes, ", ")
}

// groupWeaknesses keeps one setting from being explained once for each of a thousand routes.
func groupWeaknesses(routes []Route) []shared {
	var groups []shared
	for _, route := range routes {
		for _, w := range route.Weaknesses {
			i := slices.IndexFunc(groups, func(s shared) bool { return s.Weakness == w })
			if i < 0 {
				i, groups = len(groups), append(groups, shared{Weakness: w})
			}
			groups[i].routes = append(groups[i].routes, route.Name)
		}
	}
	return groups
}

// Log warns of what Analyze finds.
func Log(logger hclog.Logger, c *config.Config) {
	report := Analyze(c)
	for _, s := range groupWeaknesses(append(report.Routes, report.Broker)) {
		level := hclog.Warn
		if s.survives == boundedInPowerCut && s.routes[0] == report.Broker.Name {
			level = hclog.Info // the default, in a plain broker
		}
		logger.Log(level, "messages can be lost: "+s.Effect, "setting", s.Setting, "routes", s.routeNames(), "advice", s.Advice)
	}
	for _, warning := range report.Warnings {
		logger.Warn(cli.Escape(warning))
	}
}

// Print writes the report for people.
func (r Report) Print(w io.Writer) error {
	routes := r.Routes
	if len(routes) == 0 {
		routes = []Route{r.Broker}
	}
	table := cli.NewTable(w, "ROUTE", "FROM", "TO", "OUTAGE", "CRASH", "POWER CUT", "WEAKEST SETTING")
	for _, route := range routes {
		table.Row(route.Name, route.From, route.To, string(route.Outage), string(route.Crash), string(route.PowerCut), cmp.Or(route.Weakest, "none"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	var text strings.Builder
	for _, s := range groupWeaknesses(routes) {
		fmt.Fprintf(&text, "\n%s\n  Affects: %s\n  Effect:  %s\n  Remedy:  %s\n", s.Setting, s.routeNames(), s.Effect, s.Advice)
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(&text, "\nWarning: %s\n", cli.Escape(warning))
	}
	text.WriteString("\nThis assumes that publishers and subscribers use QoS 1 or 2, that subscribers keep their\n" +
		"sessions, and that the upstream's own queue is long enough for an outage.\n")
	_, err := io.WriteString(w, text.String())
	return err
}
