package mosquitto

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"holdfast/internal/config"
)

const maxPacketBytes = 268435460

func (im *importer) convertBroker() {
	listeners := im.convertListeners()
	im.convertAccess(listeners)
	im.convertConnectionLimit(listeners)
	im.convertLimits()
	im.out.Broker.ValidateProperties = true // Mosquitto refuses such properties, and its clients rely on that
}

// convertConnectionLimit adds up the listeners' limits, since Holdfast has one for all.
func (im *importer) convertConnectionLimit(listeners []block) {
	var total int64
	var limited []*directive
	for _, b := range listeners {
		if limit := b.limit("max_connections", math.MaxInt32); limit != nil && *limit > 0 {
			total, limited = total+*limit, append(limited, b.take("max_connections"))
		}
	}
	if len(limited) < len(listeners) {
		block(limited).skip("broker.max_connections covers all listeners together, and another listener has no limit")
		total = 0
	}
	if limit := im.global.limit("global_max_connections", math.MaxInt32); limit != nil && *limit > 0 {
		total = *limit
	}
	im.out.Broker.MaxConnections = min(total, math.MaxInt32)
}

func (im *importer) convertLimits() {
	b, out := im.global, &im.out.Broker
	// To Mosquitto, a limit of 0 is no limit.
	if limit := b.limit("max_queued_messages", math.MaxInt32); limit != nil {
		out.MaxQueuedMessages = cmp.Or(*limit, math.MaxInt32)
		out.MaxOfflineMessages, out.QueueOverflow = out.MaxQueuedMessages, string(config.DropNewest)
	}
	if limit := b.limit("max_inflight_messages", math.MaxUint16); limit != nil {
		out.MaxInflightMessages = cmp.Or(*limit, math.MaxUint16)
	}
	if limit := b.number("max_packet_size", 0, math.MaxUint32); limit != nil {
		out.MaxPacketSize = packetLimit(*limit)
	}
	if limit := b.number("message_size_limit", 0, maxPacketBytes); limit != nil && *limit > 0 && (out.MaxPacketSize == 0 || *limit < out.MaxPacketSize) {
		out.MaxPacketSize = packetLimit(*limit)
		im.note("message_size_limit became max_packet_size, which counts the topic and properties too. Raise it if payloads come close.")
	} else if limit != nil && out.MaxPacketSize == 0 {
		out.MaxPacketSize = maxPacketBytes
	}
	out.MaxKeepalive = seconds(b.number("max_keepalive", 0, math.MaxUint16))
	out.SysInterval = seconds(b.number("sys_interval", 0, math.MaxUint16))
	if limit := b.limit("global_max_clients", math.MaxInt32); limit != nil {
		out.MaxSessions = *limit
	}
	out.SessionTTL = sessionTTL(b.take("persistent_client_expiration"))
	for _, key := range []string{"persistence", "retained_persistence", "set_tcp_nodelay", "retain_available", "allow_zero_length_clientid"} {
		b.agrees(key, "true", "1")
	}
	for _, key := range []string{"upgrade_outgoing_qos", "allow_duplicate_messages"} {
		b.agrees(key, "false", "0")
	}
	if b.flag("queue_qos0_messages", false) {
		im.note("queue_qos0_messages became min_qos: 1 on the routes. What one local client publishes at QoS 0 is not queued for another that is absent.")
	}
}

func packetLimit(bytes int64) int64 {
	return min(max(cmp.Or(bytes, maxPacketBytes), 16), maxPacketBytes)
}

func seconds(count *int64) string {
	if count == nil {
		return ""
	}
	return fmt.Sprintf("%ds", *count)
}

// sessionTTL converts Mosquitto's units, in which m is a month.
func sessionTTL(d *directive) string {
	if d == nil {
		return ""
	}
	value, hour := strings.ToLower(d.word()), int64(3600)
	count, _ := leadingNumber(value)
	unit := map[string]int64{"s": 1, "h": hour, "d": 24 * hour, "w": 7 * 24 * hour, "m": 30 * 24 * hour, "y": 365 * 24 * hour}[value[max(len(value)-1, 0):]]
	if count <= 0 || unit == 0 || count > math.MaxInt32/unit {
		d.skip("the value is not a period such as 14d, of at most 68 years")
		return ""
	} else if unit == 1 {
		return seconds(&count)
	}
	return fmt.Sprintf("%dh", count*unit/hour)
}
