package cli

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/api"
)

// PrintClients prints a table of sessions.
func PrintClients(w io.Writer, clients []api.ClientEntry) error {
	if len(clients) == 0 {
		_, err := fmt.Fprintln(w, "No clients.")
		return err
	}
	table := NewTable(w, "CLIENT", "USER", "STATE", "ADDRESS", "SESSION", "FILTERS", "IN FLIGHT", "QUEUED")
	for _, c := range clients {
		table.Row(c.ID, cmp.Or(c.Username, "-"), clientState(c), cmp.Or(c.Address, "-"), sessionKind(c),
			strconv.Itoa(c.Subscriptions), strconv.Itoa(c.InFlight), strconv.Itoa(c.Queued))
	}
	return table.Flush()
}

func clientState(c api.ClientEntry) string {
	if c.Connected {
		return "connected"
	}
	return "away"
}

func sessionKind(c api.ClientEntry) string {
	if c.Persistent {
		return "persistent"
	}
	return "clean"
}

// PrintClient prints all that is known of a client.
func PrintClient(w io.Writer, c api.ClientDetail) error {
	table := NewTable(w, "Client", c.ID)
	if c.HasSession {
		describeSession(table, c)
	} else {
		table.Row("Session", "none: it was refused, or its session has ended")
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if len(c.Events) == 0 {
		_, err := fmt.Fprintln(w, "\nNo refusal, drop or disconnect is on record.")
		return err
	}
	_, _ = fmt.Fprintln(w)
	table = NewTable(w, "LATEST", "TIMES", "EVENT", "REASON", "TOPIC", "DETAIL")
	for _, e := range c.Events {
		detail := explanation(e.Detail, e.Rule)
		if e.Address != "" {
			detail += "; from " + e.Address
		}
		if e.Username != "" && e.Username != c.Username {
			detail += "; as user " + e.Username
		}
		table.Row(e.Time.Format(time.RFC3339), strconv.FormatUint(e.Count, 10), string(e.Event), e.Reason, cmp.Or(e.Topic, "-"), detail)
	}
	return table.Flush()
}

func describeSession(table *Table, c api.ClientDetail) {
	table.Row("User", cmp.Or(c.Username, "none"))
	if len(c.OtherUsers) > 0 {
		table.Row("Other users", fmt.Sprintf("%q have sessions under this ID too; choose with --user", c.OtherUsers))
	}
	if c.Connected {
		table.Row("State", fmt.Sprintf("connected from %s, MQTT %s, keep-alive %ds", c.Address, c.Protocol, c.KeepaliveSeconds))
	} else {
		table.Row("State", "away since "+c.LeftAt.Format(time.RFC3339))
	}
	if c.ExpiresAt.IsZero() {
		table.Row("Session", sessionKind(c.ClientEntry))
	} else {
		table.Row("Session", sessionKind(c.ClientEntry)+", expires at "+c.ExpiresAt.Format(time.RFC3339))
	}
	if c.WillTopic != "" {
		table.Row("Will", c.WillTopic)
	}
	if len(c.Filters) == 0 {
		table.Row("Filters", "none")
	}
	for _, f := range c.Filters {
		text := fmt.Sprintf("%s, QoS %d", f.Filter, f.QoS)
		if f.NoLocal {
			text += ", No Local"
		}
		if f.RetainAsPublished {
			text += ", Retain As Published"
		}
		table.Row("Filter", text)
	}
	queue := fmt.Sprintf("%s, %s; %d in flight", Count(c.Queued, "message", "messages"), Bytes(c.QueuedBytes), c.InFlight)
	if c.Connected {
		queue += fmt.Sprintf(", of at most %d", c.MaxInFlight)
	}
	if c.WaitingQoS0 > 0 {
		queue += fmt.Sprintf("; %d more wait at QoS 0", c.WaitingQoS0)
	}
	table.Row("Queue", queue)
	if m := c.Oldest; m != nil {
		text := fmt.Sprintf("%s, %s, %s old", m.Topic, Bytes(int64(m.PayloadBytes)), seconds(m.AgeSeconds))
		if m.Sent && c.Connected {
			text += fmt.Sprintf("; sent %s ago and not acknowledged", seconds(c.UnacknowledgedSeconds))
		}
		table.Row("Oldest", text)
	}
	if c.HoldUp != "" {
		table.Row("Held up", c.HoldUp)
	}
}

// PrintRetained prints a table of retained messages.
func PrintRetained(w io.Writer, messages []api.RetainedEntry) error {
	const previewRunes = 60
	if len(messages) == 0 {
		_, err := fmt.Fprintln(w, "No retained message matches.")
		return err
	}
	table := NewTable(w, "TOPIC", "QOS", "SIZE", "ARRIVED", "PAYLOAD")
	for _, m := range messages {
		runes := []rune(m.Preview)
		preview := string(runes[:min(len(runes), previewRunes)])
		if m.Binary {
			preview = "(binary)"
		} else if len(preview) < m.SizeBytes {
			preview += "…"
		}
		table.Row(m.Topic, strconv.Itoa(int(m.QoS)), Bytes(int64(m.SizeBytes)), m.ArrivedAt.Format(time.RFC3339), preview)
	}
	return table.Flush()
}

// PrintMessage prints a whole message, with any further facts by name, and a binary payload as a hex dump.
func PrintMessage(w io.Writer, m api.Message, facts ...[2]string) error {
	table := NewTable(w, "Topic", m.Topic)
	row := func(name, value string) {
		if value != "" {
			table.Row(name, value)
		}
	}
	for _, fact := range facts {
		row(fact[0], fact[1])
	}
	row("QoS", strconv.Itoa(int(m.QoS)))
	row("Retain", strconv.FormatBool(m.Retain))
	row("Arrived", m.ArrivedAt.Format(time.RFC3339))
	if !m.ExpiresAt.IsZero() {
		row("Expires", m.ExpiresAt.Format(time.RFC3339))
	}
	row("Content type", m.ContentType)
	row("Response topic", m.ResponseTopic)
	row("Correlation data", hex.EncodeToString(m.CorrelationData))
	for _, property := range m.UserProperties {
		row("User property", property[0]+"="+property[1])
	}
	row("Size", Bytes(int64(m.PayloadBytes)))
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "\n%s%s\n", EscapeLines(m.Payload), strings.TrimSuffix(hex.Dump(m.PayloadBase64), "\n"))
	return err
}
