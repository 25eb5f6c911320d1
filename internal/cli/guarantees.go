package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"holdfast/internal/config/guarantees"
	"holdfast/router"
)

// PrintGuarantees says for people what each route survives.
func PrintGuarantees(w io.Writer, r guarantees.Report) error {
	routes := r.Routes
	if len(routes) == 0 {
		routes = []guarantees.Route{r.Broker}
	}
	table := NewTable(w, "ROUTE", "FROM", "TO", "OUTAGE", "CRASH", "POWER CUT", "HOST LOSS", "WEAKEST SETTING")
	for _, route := range routes {
		table.Row(route.Name, route.From, route.To, string(route.Outage), string(route.Crash), string(route.PowerCut), string(route.HostLoss), cmp.Or(route.Weakest, "none"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	var text strings.Builder
	text.WriteString(describeQoS(r.Routes))
	for _, s := range guarantees.GroupWeaknesses(routes) {
		fmt.Fprintf(&text, "\n%s\n  Affects: %s\n  Effect:  %s\n  Remedy:  %s\n", s.Setting, s.RouteNames(), s.Effect, s.Advice)
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(&text, "\nWarning: %s\n", Escape(warning))
	}
	text.WriteString("\nThis assumes that subscribers use QoS 1 or 2 and keep their sessions, that publishers use\n" +
		"QoS 1 or 2 unless the route stores QoS 0, and that the upstream's own queue is long\nenough for an outage.\n")
	_, err := io.WriteString(w, text.String())
	return err
}

// describeQoS says what the routes do with QoS 0, and which of them deliver exactly once.
func describeQoS(routes []guarantees.Route) string {
	var text strings.Builder
	for _, kind := range []struct {
		heading, effect, remedy string
		applies                 func(guarantees.Route) bool
	}{
		{
			"QoS 0 is not stored",
			"QoS 0 messages are lost while the link is down, and in a crash; only the latest retained value of each topic follows",
			"set min_qos: 1 to keep them",
			func(r guarantees.Route) bool { return !r.StoresQoS0 && r.From == router.Local },
		}, {
			"QoS 0 from an upstream is not stored",
			"QoS 0 messages are lost while a link is down or a subscriber is away, and in a crash",
			"set min_qos: 1 to keep those that arrive",
			func(r guarantees.Route) bool { return !r.StoresQoS0 && r.From != router.Local },
		}, {
			"QoS 0 is stored (min_qos: 1)", "QoS 0 messages are stored and confirmed like any other, in order with the rest", "",
			func(r guarantees.Route) bool { return r.StoresQoS0 && r.From == router.Local },
		}, {
			"QoS 0 is stored once it arrives (min_qos: 1)",
			"QoS 0 messages are stored and confirmed like any other, but most upstreams queue none for us while the link is down", "",
			func(r guarantees.Route) bool { return r.StoresQoS0 && r.From != router.Local },
		}, {
			"Exactly once (exactly_once: true)",
			"the bridge adds no copy, as long as each upstream has QoS 2 and keeps our session; a QoS 1 source may still send one", "",
			func(r guarantees.Route) bool { return r.ExactlyOnce },
		},
	} {
		names := guarantees.NamesOf(routes, kind.applies)
		if names == "" {
			continue
		}
		fmt.Fprintf(&text, "\n%s\n  Affects: %s\n  Effect:  %s\n", kind.heading, names, kind.effect)
		if kind.remedy != "" {
			fmt.Fprintf(&text, "  Remedy:  %s\n", kind.remedy)
		}
	}
	return text.String()
}
