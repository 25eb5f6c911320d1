package router

import "strings"

// Local names the local broker as the source or destination of a route.
const Local = "local"

// Route carries the messages that match a filter from one place to another.
type Route struct {
	Name string
	// From and To are each Local or the name of a session.
	From, To string
	// Filter is the exact filter, with its $share prefix if it has one.
	Filter string
	// QoS is a ceiling: a message keeps a lower QoS of its own.
	QoS byte

	StripPrefix, AddPrefix string

	// ParkUnheard makes a dead letter of a message for Local that finds no subscriber.
	ParkUnheard bool
}

// Rewrite returns the topic at the destination. Prefixes are plain text, as in
// Mosquitto, and a topic without StripPrefix keeps its start. The result can be
// empty or too long, so check it with ValidateTopic.
func (r Route) Rewrite(topic string) string {
	return r.AddPrefix + strings.TrimPrefix(topic, r.StripPrefix)
}

// SameDelivery reports whether both routes put a message in the same place
// under the same topic.
func (r Route) SameDelivery(other Route) bool {
	return r.To == other.To && r.StripPrefix == other.StripPrefix && r.AddPrefix == other.AddPrefix
}
