package cli

import (
	"fmt"
	"strconv"
	"strings"

	"holdfast/internal/api"
)

// TraceLine spells an event for people, on one line.
func TraceLine(e api.TraceEvent) string {
	line := []string{e.Time.Format("15:04:05.000"), fmt.Sprintf("%-12s", e.Event)}
	add := func(name, value string) {
		if value != "" {
			line = append(line, name+"="+word(value))
		}
	}
	add("topic", e.Topic)
	add("filter", e.Filter)
	add("client", e.ClientID)
	add("user", e.Username)
	add("address", e.Address)
	add("route", e.Route)
	add("session", e.Session)
	if e.DestinationTopic != e.Topic {
		add("as", e.DestinationTopic)
	}
	if e.QoS != nil {
		add("qos", strconv.Itoa(int(*e.QoS)))
	}
	if e.Retain {
		line = append(line, "retain")
	}
	if e.PayloadBytes != nil {
		add("bytes", strconv.Itoa(*e.PayloadBytes))
	}
	if e.Count > 0 {
		add("count", strconv.FormatUint(e.Count, 10))
	}
	add("reason", e.Reason)
	if why := explanation(e.Detail, e.Rule); why != "" {
		line = append(line, "- "+Escape(why))
	}
	return strings.Join(line, " ")
}

// word quotes a value that could pass for several fields.
func word(value string) string {
	if strings.ContainsAny(value, ` "=`) || Escape(value) != value {
		return strconv.Quote(value)
	}
	return value
}

func explanation(detail, rule string) string {
	if rule == "" {
		return detail
	}
	return detail + " (" + rule + ")"
}
