package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"holdfast/internal/config/guarantees"
)

// PrintGuarantees says for people what each route survives.
func PrintGuarantees(w io.Writer, r guarantees.Report) error {
	routes := r.Routes
	if len(routes) == 0 {
		routes = []guarantees.Route{r.Broker}
	}
	table := NewTable(w, "ROUTE", "FROM", "TO", "OUTAGE", "CRASH", "POWER CUT", "WEAKEST SETTING")
	for _, route := range routes {
		table.Row(route.Name, route.From, route.To, string(route.Outage), string(route.Crash), string(route.PowerCut), cmp.Or(route.Weakest, "none"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	var text strings.Builder
	for _, s := range guarantees.GroupWeaknesses(routes) {
		fmt.Fprintf(&text, "\n%s\n  Affects: %s\n  Effect:  %s\n  Remedy:  %s\n", s.Setting, s.RouteNames(), s.Effect, s.Advice)
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(&text, "\nWarning: %s\n", Escape(warning))
	}
	text.WriteString("\nThis assumes that publishers and subscribers use QoS 1 or 2, that subscribers keep their\n" +
		"sessions, and that the upstream's own queue is long enough for an outage.\n")
	_, err := io.WriteString(w, text.String())
	return err
}
