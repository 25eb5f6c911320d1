package router

import (
	"slices"
	"strings"
)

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

	// MinQoS is a floor, at most QoS.
	MinQoS byte
	// Topic, if set, replaces the topic and both prefixes. In it {1}, {2}… are the levels
	// that the filter's + wildcards match, {#} is the rest, and {{ and }} are braces.
	Topic string
	// Exclude has the topics that match Filter and still do not take the route.
	Exclude FilterList
	// ExactlyOnce carries at QoS 2 whatever the route stores.
	ExactlyOnce bool
}

// Rewrite returns the topic at the destination. Prefixes are plain text, as in
// Mosquitto, and a topic without StripPrefix keeps its start. The result can be
// empty or too long, so check it with ValidateTopic.
func (r Route) Rewrite(topic string) string {
	if r.Topic != "" {
		return expandTemplate(r.Topic, r.Filter, topic)
	}
	return r.AddPrefix + strings.TrimPrefix(topic, r.StripPrefix)
}

// TopicFilter is Filter without a prefix that the topics of its messages lack, such as $share/group/.
func (r Route) TopicFilter() string {
	if r.From == Local {
		return r.Filter
	}
	inner, _ := UpstreamFilter(r.Filter)
	return inner
}

// DeliveryQoS returns the QoS at which the route carries a message that came with the given one.
func (r Route) DeliveryQoS(qos byte) byte {
	if qos = min(max(qos, r.MinQoS), r.QoS); qos > 0 && r.ExactlyOnce {
		return 2
	}
	return qos
}

// SameDelivery reports whether both routes put a message in the same place
// under the same topic.
func (r Route) SameDelivery(other Route) bool {
	return r.To == other.To && r.StripPrefix == other.StripPrefix && r.AddPrefix == other.AddPrefix &&
		r.Topic == other.Topic && (r.Topic == "" || r.TopicFilter() == other.TopicFilter()) && r.Exclude == other.Exclude
}

// FilterList is a set of topic filters that can be compared with ==. The zero value is empty.
type FilterList struct {
	// joined is sorted, with a NUL after each filter. No filter can hold one.
	joined string
}

// NewFilterList ignores the order of the filters, and repeats.
func NewFilterList(filters ...string) FilterList {
	if len(filters) == 0 {
		return FilterList{}
	}
	return FilterList{strings.Join(slices.Compact(slices.Sorted(slices.Values(filters))), "\x00") + "\x00"}
}

// Filters returns the filters, sorted.
func (l FilterList) Filters() []string {
	if l.joined == "" {
		return nil
	}
	return strings.Split(l.joined[:len(l.joined)-1], "\x00")
}

// Match reports whether any of the filters matches a topic.
func (l FilterList) Match(topic string) bool {
	for rest := l.joined; rest != ""; {
		var filter string
		if filter, rest, _ = strings.Cut(rest, "\x00"); Match(filter, topic) {
			return true
		}
	}
	return false
}
