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

// inboundAliases are those that the client has set. They last as long as the connection [MQTT-3.3.2-7].
type inboundAliases struct {
	topics map[uint16]string
	bytes  int // of memory
}

// outboundAliases are those that the broker has set.
type outboundAliases struct {
	byTopic map[string]uint16
	limit   int
	bytes   int // of memory
}

// resolve records the alias of a client's publish, or fills in its topic.
func (a *inboundAliases) resolve(p *mqtt.Publish) error {
	known := a.topics[p.TopicAlias]
	switch {
	case p.TopicAlias > maxTopicAliases:
		return refusal(mqtt.TopicAliasInvalid, "the topic alias is above Topic Alias Maximum")
	case p.Topic == "" && known == "":
		return refusal(mqtt.ProtocolError, "the topic alias has not been set on this connection")
	case p.Topic == "":
		p.Topic = known
	case p.Topic != known:
		if a.topics == nil {
			a.topics = map[uint16]string{}
		}
		if a.bytes += len(p.Topic) - len(known); known == "" {
			a.bytes += aliasBytes
		}
		a.topics[p.TopicAlias] = strings.Clone(p.Topic)
	}
	return nil
}

// shorten returns the topic and the alias to send. The first topics get the aliases, and keep them.
func (a *outboundAliases) shorten(topic string) (string, uint16) {
	if alias, known := a.byTopic[topic]; known {
		return "", alias
	}
	if len(a.byTopic) >= a.limit || a.bytes+len(topic) > fewAliasBytes { // [MQTT-3.3.2-11]
		return topic, 0
	}
	if a.byTopic == nil {
		a.byTopic = map[string]uint16{}
	}
	alias := uint16(len(a.byTopic) + 1)
	a.byTopic[strings.Clone(topic)] = alias
	a.bytes += aliasBytes + len(topic)
	return topic, alias
}
