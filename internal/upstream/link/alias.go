package link

import (
	"strings"

	"holdfast/internal/mqtt"
)

const (
	// These bound the table's memory.
	maxAliases, maxAliasedTopicBytes = 4096, 256
	// aliasBytes is the size of the property, and so of a topic that gains nothing.
	aliasBytes = 3
)

// aliases are the topic aliases that we have set on this connection. The first topics get them and keep
// them: were one set again in a publish that the broker drops, the next would go to the wrong topic.
// Conn.mu guards it.
type aliases struct {
	byTopic map[string]uint16
	limit   int
}

// shorten gives a packet its alias, and takes out its topic if the broker already knows that.
func (a *aliases) shorten(p *mqtt.Publish, maxPacketBytes int) {
	if a.limit == 0 {
		return
	}
	if alias, known := a.byTopic[p.Topic]; known {
		p.Topic, p.TopicAlias = "", alias
		return
	}
	if len(a.byTopic) == a.limit || len(p.Topic) <= aliasBytes+1 || len(p.Topic) > maxAliasedTopicBytes { // [MQTT-3.3.2-9]
		return
	}
	if p.TopicAlias = uint16(len(a.byTopic) + 1); p.Size(mqtt.V5) > maxPacketBytes {
		p.TopicAlias = 0
		return
	}
	if a.byTopic == nil {
		a.byTopic = map[string]uint16{}
	}
	a.byTopic[strings.Clone(p.Topic)] = p.TopicAlias
}
