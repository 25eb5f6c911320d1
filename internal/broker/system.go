package broker

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	"holdfast/internal/api/version"
	"holdfast/router"
)

// PublishSystem publishes a retained QoS 0 message whose value stays out of the
// log. An empty payload clears the topic. Call it outside a Batch.
func (b *Broker) PublishSystem(topic string, payload []byte) {
	batch := b.Begin()
	b.publishSystem(batch, topic, payload)
	batch.Commit()
}

func (b *Broker) publishSystem(batch *Batch, topic string, payload []byte) {
	m := &router.Message{Topic: topic, Payload: bytes.Clone(payload), ArrivedUnixMs: batch.nowUnixMs, Retain: true}
	if len(payload) == 0 {
		b.retained.system.Delete(topic)
	} else {
		b.retained.system.Set(topic, m)
	}
	if _, err := batch.enter(Publisher{System: true}, *m); err != nil {
		_, _ = batch.publish(Publisher{}, m, false) // QoS 0 needs no room
	}
}

const statisticsPrefix = "$SYS/broker/"

// scheduleStatistics follows sys_interval. Turning them off also withdraws the last values. It needs the lock.
func (b *Broker) scheduleStatistics() {
	if interval := b.settings.SysInterval; interval != 0 {
		b.statistics.Reset(interval)
		return
	}
	b.statistics.Stop()
	for _, m := range slices.Collect(b.retained.system.All) {
		if strings.HasPrefix(m.Topic, statisticsPrefix) {
			b.retained.system.Delete(m.Topic)
		}
	}
}

// publishStatistics publishes those that have changed, under Mosquitto's names.
func (b *Broker) publishStatistics() {
	batch := b.Begin()
	defer batch.Commit()
	if b.settings.SysInterval == 0 {
		return
	}
	publish := func(name, value string) {
		if last, published := b.retained.system.Get(statisticsPrefix + name); !published || string(last.Payload) != value {
			b.publishSystem(batch, statisticsPrefix+name, []byte(value))
		}
	}
	stats := b.stats(batch)
	publish("version", "holdfast version "+version.String())
	publish("uptime", strconv.Itoa(int(time.Since(b.started).Seconds()))+" seconds")
	for name, value := range map[string]uint64{
		"clients/connected":         uint64(stats.Connected),
		"clients/active":            uint64(stats.Connected),
		"clients/disconnected":      uint64(stats.Sessions - stats.Connected),
		"clients/inactive":          uint64(stats.Sessions - stats.Connected),
		"clients/total":             uint64(stats.Sessions),
		"clients/maximum":           uint64(stats.mostConnected),
		"clients/expired":           stats.sessionsExpired,
		"subscriptions/count":       uint64(stats.Subscriptions),
		"retained messages/count":   uint64(stats.Retained),
		"messages/stored":           uint64(stats.Queued + stats.Retained),
		"store/messages/count":      uint64(stats.Queued + stats.Retained),
		"store/messages/bytes":      uint64(stats.queuedBytes + stats.retainedBytes),
		"messages/inflight":         uint64(stats.inFlight),
		"messages/received":         stats.packetsReceived,
		"messages/sent":             stats.packetsSent,
		"publish/messages/received": stats.Received,
		"publish/messages/sent":     stats.Sent,
		"publish/messages/dropped":  stats.Dropped,
		"bytes/received":            stats.bytesReceived,
		"bytes/sent":                stats.bytesSent,
	} {
		publish(name, strconv.FormatUint(value, 10))
	}
}
