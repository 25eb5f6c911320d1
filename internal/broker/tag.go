package broker

import (
	"encoding/binary"

	"holdfast/internal/mqtt"
	"holdfast/router"
)

// tag says how a message is to be delivered to a session. It is stored with each
// queue entry, and the session record's version covers its layout:
//
//	ordinary: flags, then a uvarint for each Subscription Identifier
//	shared:   flags, a uvarint identifier or 0, then the whole $share filter
type tag string

const (
	tagQoSMask    = 0x03 // the highest QoS granted
	tagKeepRetain = 0x04
	tagShared     = 0x08
)

func newTag(options mqtt.Subscription, id uint32) tag {
	encoded := []byte{options.QoS}
	if options.RetainAsPublished {
		encoded[0] |= tagKeepRetain
	}
	if group, _ := router.SplitShare(options.Filter); group != "" {
		encoded[0] |= tagShared
		return tag(append(binary.AppendUvarint(encoded, uint64(id)), options.Filter...))
	}
	if id != 0 {
		encoded = binary.AppendUvarint(encoded, uint64(id))
	}
	return tag(encoded)
}

func (t tag) qosFor(m *router.Message) byte { return min(t[0]&tagQoSMask, m.QoS) } // [MQTT-3.8.4-8]
func (t tag) keepsRetain() bool             { return t[0]&tagKeepRetain != 0 }
func (t tag) shared() bool                  { return t[0]&tagShared != 0 }

// extraBytes is what the tag has beyond its flags, which thousands of overlapping subscriptions make large.
func (t tag) extraBytes() int64 { return int64(len(t) - 1) }

func (t tag) keepingRetain() tag { return tag([]byte{t[0] | tagKeepRetain}) + t[1:] }

// atMost lowers the QoS.
func (t tag) atMost(qos byte) tag {
	if t[0]&tagQoSMask <= qos {
		return t
	}
	return tag([]byte{t[0]&^tagQoSMask | qos}) + t[1:]
}

// merge gives the tag of the one copy for two overlapping subscriptions [MQTT-3.3.4-2], [MQTT-3.3.4-4].
func (t tag) merge(other tag) tag {
	if t == "" {
		return other
	}
	return tag([]byte{mergeFlags(t[0], other[0])}) + t[1:] + other[1:]
}

// mergeInto is merge without a copy of what has been merged so far.
func (t tag) mergeInto(merged []byte) []byte {
	if merged == nil {
		return []byte(t)
	}
	merged[0] = mergeFlags(merged[0], t[0])
	return append(merged, t[1:]...)
}

func mergeFlags(x, y byte) byte { return max(x&tagQoSMask, y&tagQoSMask) | (x|y)&tagKeepRetain }

func (t tag) appendSubscriptionIDs(ids []uint32) []uint32 {
	for rest := t[1:]; rest != ""; {
		var id uint32
		if id, rest = rest.cutID(); id != 0 {
			ids = append(ids, id)
		}
		if t.shared() {
			break
		}
	}
	return ids
}

func (t tag) sharedFilter() string {
	_, filter := t[1:].cutID()
	return string(filter)
}

func (t tag) cutID() (id uint32, rest tag) {
	value, size := binary.Uvarint([]byte(t[:min(len(t), binary.MaxVarintLen32)]))
	if size <= 0 {
		return 0, ""
	}
	return uint32(value), t[size:]
}
