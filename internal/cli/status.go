package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/api"
)

// PrintStatus prints a status for people.
func PrintStatus(w io.Writer, status api.Status) {
	printSummary(w, status)
	if status.Cluster != nil {
		printMembers(w, status.Cluster)
	}
	printSessions(w, status.Sessions)
	printRoutes(w, status.Routes)
	if status.Cluster != nil {
		printClusterNotes(w, status.Cluster)
	}
	for _, session := range status.Sessions {
		if session.Advice != "" {
			printNote(w, "Session "+session.Name, session.Advice)
		}
	}
	if status.Config.LastError != "" {
		printNote(w, "The last reload failed, and the previous config still runs", status.Config.LastError)
	}
	if status.Archive.LastError != "" {
		printNote(w, "Archive", status.Archive.LastError)
	}
	for _, warning := range status.Warnings {
		printNote(w, "Warning", warning)
	}
}

func printNote(w io.Writer, subject, text string) {
	_, _ = fmt.Fprintf(w, "\n%s: %s\n", Escape(subject), EscapeLines(text))
}

func printSummary(w io.Writer, status api.Status) {
	table := NewTable(w, "Node", fmt.Sprintf("%s, version %s, up %s", status.NodeID, status.Version, seconds(float64(status.UptimeSeconds))))
	defer func() { _ = table.Flush() }()
	table.Row("Level", string(status.Level))
	if status.Cluster != nil {
		table.Row("Cluster", clusterSummary(status.Cluster))
	}
	if status.Level == api.LevelLive {
		table.Row("Phase", string(status.Phase)+"; sessions, routes and the log are not known meanwhile")
		return
	}
	broker, log := status.Broker, status.Durability
	table.Row("Config", fmt.Sprintf("%s, generation %d", cmp.Or(status.Config.Path, "defaults"), status.Config.Generation))
	table.Row("Broker", fmt.Sprintf("%s; %d connected, %d queued, %d retained, %d dropped",
		strings.Join(broker.Listeners, ", "), broker.Clients, broker.Queued, broker.Retained, broker.Dropped))
	switch {
	case !log.Enabled:
		table.Row("Log", "off: nothing survives a restart")
	case log.Full:
		table.Row("Log", Bytes(log.SizeBytes)+", FULL: durable publishes are refused; see runbooks/disk-full.md")
	default:
		table.Row("Log", Bytes(log.SizeBytes)+", fsync "+log.FsyncPolicy)
	}
	if status.Archive.Enabled {
		table.Row("Archive", fmt.Sprintf("%d messages behind", status.Archive.LagMessages))
	}
	table.Row("Memory", memorySummary(status.Memory))
	table.Row("Dead letters", strconv.Itoa(status.DeadLetters))
}

func printSessions(w io.Writer, sessions []api.SessionStatus) {
	if len(sessions) == 0 {
		return
	}
	_, _ = fmt.Fprintln(w)
	table := NewTable(w, "SESSION", "URL", "STATE", "SENT", "RECEIVED", "NOTE")
	filters := 0
	for _, session := range sessions {
		table.Row(session.Name, cmp.Or(session.URLInUse, session.URL), session.State,
			Bytes(int64(session.SentBytes)), Bytes(int64(session.ReceivedBytes)), sessionNote(session))
		filters += len(session.Filters)
	}
	_ = table.Flush()
	if filters == 0 {
		return
	}
	_, _ = fmt.Fprintln(w)
	table = NewTable(w, "SESSION", "FILTER", "STATE", "NOTE")
	for _, session := range sessions {
		for _, filter := range session.Filters {
			note := filter.Problem
			if filter.UnsubackCode != "" {
				note = strings.TrimSpace(note + " UNSUBACK " + filter.UnsubackCode)
			}
			table.Row(session.Name, filter.Filter, filter.State, cmp.Or(note, "-"))
		}
	}
	_ = table.Flush()
}

func sessionNote(session api.SessionStatus) string {
	var notes []string
	if session.Reason != "" {
		notes = append(notes, session.Reason)
	}
	if session.URLInUse != "" && session.URLInUse != session.URL {
		notes = append(notes, "on a fallback address")
	}
	if session.Compression != "" && session.Compression != "none" {
		notes = append(notes, "compressed")
	}
	if lease := session.Lease; lease != nil && lease.Owner == "" {
		notes = append(notes, "no lease owner")
	} else if lease != nil {
		notes = append(notes, fmt.Sprintf("lease: %s, token %d, %s left", lease.Owner, lease.Token, seconds(lease.RemainingSeconds)))
	}
	if !session.ExpiresAt.IsZero() {
		notes = append(notes, "expires upstream at "+session.ExpiresAt.Format(time.RFC3339))
	}
	return cmp.Or(strings.Join(notes, "; "), "-")
}

func printRoutes(w io.Writer, routes []api.RouteStatus) {
	if len(routes) == 0 {
		return
	}
	_, _ = fmt.Fprintln(w)
	table := NewTable(w, "ROUTE", "FROM", "TO", "MESSAGES", "DROPPED", "QUEUED", "OLDEST")
	for _, route := range routes {
		name, oldest := route.Name, "-"
		if route.Removed {
			name += " (removed)"
		}
		if route.Queued > 0 {
			oldest = seconds(route.OldestAgeSeconds).String()
		}
		table.Row(name, route.From, route.To, strconv.FormatUint(route.Messages, 10), strconv.FormatUint(route.Dropped, 10), strconv.Itoa(route.Queued), oldest)
	}
	_ = table.Flush()
	for _, route := range routes {
		if note := routeNote(route); note != "" {
			printNote(w, "Route "+route.Name, note)
		}
	}
}

func routeNote(route api.RouteStatus) string {
	var notes, drops []string
	if route.Refusing {
		notes = append(notes, fmt.Sprintf("FULL at %s, and refusing messages (%d so far); see runbooks/backlog.md", Bytes(route.QueuedBytes), route.Refused))
	}
	for _, reason := range slices.Sorted(maps.Keys(route.DroppedBy)) {
		drops = append(drops, fmt.Sprintf("%d %s", route.DroppedBy[reason], reason))
	}
	if len(drops) > 0 {
		notes = append(notes, "dropped since the start: "+strings.Join(drops, ", "))
	}
	return strings.Join(notes, "; ")
}

func seconds(count float64) time.Duration {
	return time.Duration(count * float64(time.Second)).Round(time.Second)
}

func memorySummary(memory api.MemoryStatus) string {
	if memory.LimitBytes == 0 {
		return Bytes(memory.UsedBytes) + ", no limit"
	}
	summary := Bytes(memory.UsedBytes) + " of " + Bytes(memory.LimitBytes)
	if memory.Full {
		summary += ", FULL: new retained topics and persistent sessions are refused; see runbooks/memory.md"
	}
	return summary
}
