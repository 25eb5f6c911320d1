package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"

	"holdfast/internal/api"
)

// PrintExplanation prints what would become of a message.
func PrintExplanation(w io.Writer, e api.Explanation) error {
	_, _ = fmt.Fprintf(w, "%s\n\n", Escape(e.Summary))
	table := NewTable(w, "Message", fmt.Sprintf("%s, QoS %d, from %s", e.Topic, e.QoS, publisher(e)))
	if a := e.Access; a != nil && a.Allowed {
		table.Row("Access", "allowed: "+a.Rule)
	} else if a != nil {
		table.Row("Access", "denied: "+a.Rule)
	}
	if !e.Running {
		table.Row("Subscribers", "not known: Holdfast is not running, so this answer is from the config")
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if e.Refusal != "" && len(e.Routes)+len(e.Subscribers) > 0 {
		_, _ = fmt.Fprintln(w, "\nIf it were accepted:")
	}
	var limits []string
	survives := func(s *api.Survival) string {
		if s == nil {
			return "-"
		}
		for _, limit := range s.Limits {
			if !slices.Contains(limits, limit) {
				limits = append(limits, limit)
			}
		}
		return fmt.Sprintf("outage %s, crash %s, power cut %s", s.Outage, s.Crash, s.PowerCut)
	}
	printRows(w, e.Routes, []string{"ROUTE", "TO", "TOPIC THERE", "QOS", "SURVIVES", "OUTCOME"}, func(r api.ExplainedRoute) []string {
		outcome, qos := string(r.Outcome), "-"
		if r.Outcome == api.EventRouted {
			qos = strconv.Itoa(int(r.QoS))
		}
		if why := cmp.Or(r.Detail, r.Reason); why != "" {
			outcome += ": " + why
		}
		return []string{r.Name, r.To, cmp.Or(r.Topic, "-"), qos, survives(r.Survives), outcome + behind(r.Queued)}
	})
	printRows(w, e.OtherRoutes, []string{"ROUTE THAT DOES NOT MATCH", "FILTER"}, func(r api.RouteFilter) []string { return []string{r.Name, r.Filter} })
	printRows(w, e.Subscribers, []string{"SUBSCRIBER", "USER", "TOPIC", "QOS", "SURVIVES", "OUTCOME"}, func(s api.ExplainedSubscriber) []string {
		outcome := explanation(s.Detail, s.Rule)
		if s.Outcome == api.EventQueued {
			outcome += behind(s.Queued)
		}
		if s.Filter != "" {
			outcome += "; by " + s.Filter
		}
		return []string{s.ClientID, cmp.Or(s.Username, "-"), s.Topic, strconv.Itoa(int(s.QoS)), survives(s.Survives), outcome}
	})
	if e.MoreSubscribers > 0 {
		_, _ = fmt.Fprintf(w, "and %d more\n", e.MoreSubscribers)
	}
	printRows(w, limits, []string{"WHAT LIMITS ITS SURVIVAL"}, func(limit string) []string { return []string{limit} })
	return nil
}

func publisher(e api.Explanation) string {
	if e.Access == nil {
		return "session " + e.From
	}
	who := "a local client"
	if e.Access.ClientID != "" {
		who = "client " + e.Access.ClientID
	}
	if e.Access.Username == "" {
		return who + " with no user name"
	}
	return who + " of user " + e.Access.Username
}

func behind(queued int) string {
	if queued == 0 {
		return ""
	}
	return fmt.Sprintf("; %d queued ahead of it", queued)
}

// printRows prints a table after a blank line, or nothing if it would be empty.
func printRows[Item any](w io.Writer, items []Item, headings []string, cells func(Item) []string) {
	if len(items) == 0 {
		return
	}
	_, _ = fmt.Fprintln(w)
	table := NewTable(w, headings...)
	for _, item := range items {
		table.Row(cells(item)...)
	}
	_ = table.Flush()
}
