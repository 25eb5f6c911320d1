package guarantees

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"holdfast/internal/config"
)

const maxNamedRoutes = 10

// Group is a weakness with the routes that have it.
type Group struct {
	Weakness
	routes []string
}

// RouteNames lists the routes, or the first of many.
func (s Group) RouteNames() string {
	if extra := len(s.routes) - maxNamedRoutes; extra > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(s.routes[:maxNamedRoutes], ", "), extra)
	}
	return strings.Join(s.routes, ", ")
}

// NamesOf lists the routes to which something applies, or the first of many.
func NamesOf(routes []Route, applies func(Route) bool) string {
	var group Group
	for _, route := range routes {
		if applies(route) {
			group.routes = append(group.routes, route.Name)
		}
	}
	return group.RouteNames()
}

// GroupWeaknesses keeps one setting from being explained once for each of a thousand routes.
func GroupWeaknesses(routes []Route) []Group {
	var groups []Group
	for _, route := range routes {
		for _, w := range route.Weaknesses {
			i := slices.IndexFunc(groups, func(s Group) bool { return s.Weakness == w })
			if i < 0 {
				i, groups = len(groups), append(groups, Group{Weakness: w})
			}
			groups[i].routes = append(groups[i].routes, route.Name)
		}
	}
	return groups
}

// Log warns of what Analyze finds.
func Log(logger hclog.Logger, c *config.Config) {
	report := Analyze(c)
	for _, s := range GroupWeaknesses(append(report.Routes, report.Broker)) {
		level := hclog.Warn
		if s.survives == boundedInPowerCut && s.routes[0] == report.Broker.Name {
			level = hclog.Info // the default, in a plain broker
		}
		logger.Log(level, "messages can be lost: "+s.Effect, "setting", s.Setting, "routes", s.RouteNames(), "advice", s.Advice)
	}
	for _, warning := range report.Warnings {
		logger.Warn("check the config", "warning", hclog.Quote(warning))
	}
}
