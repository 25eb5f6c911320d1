package guarantees

import (
	"fmt"
	"strings"
	"time"

	"holdfast/internal/config"
	"holdfast/router"
)

// shortExpiry is the line below which an expiry does not outlast a bad day.
const shortExpiry = 24 * time.Hour

var betweenLocalClients = config.Route{Name: "(local clients)", From: router.Local, To: router.Local, QoS: 2}

var (
	losesAll          = Survives{No, No, No}
	losesOnRestart    = Survives{Yes, No, No}
	boundedInOutage   = Survives{Partly, Yes, Yes}
	boundedInPowerCut = Survives{Yes, Yes, Partly}
)

type findings []Weakness

func (f *findings) add(survives Survives, setting, effect, advice string) {
	*f = append(*f, Weakness{Setting: setting, Effect: effect, Advice: advice, survives: survives})
}

func weaknesses(c *config.Config, r config.Route) []Weakness {
	found := findings{}
	if r.QoS == 0 {
		found.add(losesAll, "qos: 0", "QoS 0 messages are never queued, logged or acknowledged", "set qos: 1")
	}
	source, fromSession := c.Session(r.From)
	if fromSession {
		found.ofSource(source)
	}
	if r.To == router.Local {
		found.ofLocalQueues(c)
	} else {
		found.ofOutbox(r)
		if destination, ok := c.Session(r.To); ok && destination.MaxQoS == 0 {
			found.add(losesAll, "max_qos: 0", fmt.Sprintf("session %s sends at QoS 0, so what is on its way when the link fails is lost", r.To), "set max_qos: 1")
		}
	}
	// The upstream keeps its copy until the destination has one, so the log does not matter.
	// Nor do its settings in a cluster, where every acknowledgement follows a majority's sync.
	if c.Cluster == nil && (source.AckAfter != config.AckAfterDestination || r.To == router.Local) {
		found.ofLog(c.Durability, source, r.ExactlyOnce)
	}
	return found
}

func (f *findings) ofSource(s config.Session) {
	switch {
	case s.MaxQoS == 0:
		f.add(losesAll, "max_qos: 0", fmt.Sprintf("session %s subscribes at QoS 0, which the upstream neither queues nor repeats", s.Name), "set max_qos: 1")
	case s.Mode == config.Ephemeral:
		f.add(losesAll, "mode: ephemeral",
			fmt.Sprintf("the upstream keeps nothing for session %s while it is disconnected", s.Name), "set mode: persistent")
	case s.Protocol == config.Protocol5 && s.SessionExpiry < shortExpiry:
		f.add(boundedInOutage, "session_expiry: "+spell(s.SessionExpiry),
			fmt.Sprintf("a short expiry: after a longer outage the upstream discards session %s with its backlog", s.Name),
			"raise it above the longest outage that you expect")
	}
}

// ofLog takes the zero Session for a local source.
func (f *findings) ofLog(d config.Durability, source config.Session, alwaysSynced bool) {
	window := fmt.Sprintf("the fsync window: a power cut loses what was acknowledged in the last %d ms", d.FsyncIntervalMs)
	switch {
	case !d.Enabled:
		f.add(losesOnRestart, "durability.enabled: false", "every queue is in memory only", "set it to true")
	case alwaysSynced:
	case source.AckAfter == config.AckAfterWrite:
		f.add(boundedInPowerCut, "ack_after: write", window, fmt.Sprintf("set ack_after: fsync on session %s", source.Name))
	case source.Name == "" && d.FsyncPolicy == config.FsyncInterval:
		f.add(boundedInPowerCut, "durability.fsync_policy: interval", window, "set fsync_policy: always if that is too much")
	}
}

func (f *findings) ofLocalQueues(c *config.Config) {
	if persist := c.Durability.Persist; c.Durability.Enabled && persist.Queues == config.PersistMemory {
		f.add(losesOnRestart, "durability.persist.queues: memory", "the queues of local clients end with the process",
			"keep sessions and queues in file")
	}
	b := c.Broker
	if b.MaxOfflineMessages == 0 {
		f.add(Survives{No, Partly, Partly}, "broker.max_offline_messages: 0",
			"nothing is queued for an absent subscriber, nor for any before it reconnects after a restart", "raise it")
	}
	if isShort(b.SessionTTL) {
		f.add(boundedInOutage, "broker.session_ttl: "+spell(b.SessionTTL),
			"a short expiry: a subscriber that stays away longer loses its session and its queue", "raise it, or make it unlimited")
	}
	if isShort(b.MessageTTL) {
		f.add(boundedInOutage, "broker.message_ttl: "+spell(b.MessageTTL),
			"a short expiry: messages that wait longer for a subscriber are discarded", "raise it, or make it unlimited")
	}
}

func (f *findings) ofOutbox(r config.Route) {
	if isShort(r.MessageTTL) {
		f.add(boundedInOutage, "message_ttl: "+spell(r.MessageTTL),
			"a short expiry: messages that wait longer for the link are discarded", "raise it above the longest outage that you expect")
	}
	if r.MaxQueuedBytes > 0 && r.Overflow != config.Reject {
		f.add(boundedInOutage, "overflow: "+string(r.Overflow),
			fmt.Sprintf("messages are dropped once the backlog reaches max_queued_bytes (%d)", r.MaxQueuedBytes),
			"raise the limit, or set overflow: reject")
	}
}

func isShort(ttl time.Duration) bool { return ttl > 0 && ttl < shortExpiry }

// spell writes 1h rather than 1h0m0s.
func spell(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.Round(time.Microsecond).String())
}
