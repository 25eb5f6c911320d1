package broker

import (
	"strings"

	"holdfast/internal/mqtt"
)

const (
	maxTopicAliases = 128
	// maxAliasBytes is the most that an alias adds to a packet: its property, and a byte to each of two lengths.
	maxAliasBytes = 5
)

// topicAliases last as long as their connection [MQTT-3.3.2-7].
type topicAliases struct {
	inbound     map[uint16]string
	outbound    map[string]uint16
	maxOutbound int
}

// resolve records the alias of a client's publish, or fills in its topic.
func (a *topicAliases) resolve(p *mqtt.Publish) error {
	known := a.inbound[p.TopicAlias]
	switch {
	case p.TopicAlias > maxTopicAliases:
		return refusal(mqtt.TopicAliasInvalid, "the topic alias is above Topic Alias Maximum")
	case p.Topic == "" && known == "":
		return refusal(mqtt.ProtocolError, "the topic alias has not been set on this connection")
	case p.Topic == "":
		p.Topic = known
	case p.Topic != known:
		if a.inbound == nil {
			a.inbound = map[uint16]string{}
		}
		a.inbound[p.TopicAlias] = strings.Clone(p.Topic)
	}
	return nil
}

// shorten returns the topic and the alias to send. The first topics get the aliases, and keep them.
func (a *topicAliases) shorten(topic string) (string, uint16) {
	if alias, known := a.outbound[topic]; known {
		return "", alias
	}
	if len(a.outbound) >= a.maxOutbound { // [MQTT-3.3.2-11]
		return topic, 0
	}
	if a.outbound == nil {
		a.outbound = map[string]uint16{}
	}
	alias := uint16(len(a.outbound) + 1)
	a.outbound[strings.Clone(topic)] = alias
	return topic, alias
}
