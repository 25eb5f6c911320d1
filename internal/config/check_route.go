package config

import (
	"strings"

	"holdfast/router"
)

func (l *loader) checkRoute(c *Config, key string, r *Route) {
	fromKnown, toKnown := l.resolveEnd(c, key+".from", &r.From), l.resolveEnd(c, key+".to", &r.To)
	if source, _ := c.Session(r.From); fromKnown && source.IsAMQP() {
		l.fail(key+".from", "%q is an AMQP session, which can only be a destination; swap from and to", r.From)
	}
	switch {
	case r.From == router.Local && r.To == router.Local:
		l.fail(key+".to", "a route from local to local leads nowhere; name a session at one end")
	case r.To == router.Local:
		l.refuse(key, "applies only to a route to a session, while the limits under broker bound local queues",
			"max_queued_bytes", "overflow", "message_ttl")
		if r.Order != OrderFIFO {
			l.refuse(key, "applies only to a route to a session, which has a backlog of its own", "order")
		}
	case toKnown:
		l.refuse(key, "applies only to a route to local", "on_no_subscriber")
	}
	if r.Overflow != Reject && r.MaxQueuedBytes == 0 && !l.failed[key+".max_queued_bytes"] {
		l.warn(key+".overflow", "has no effect without a limit; set max_queued_bytes")
	}
	l.checkFilter(key, r)
	l.checkPrefixes(key, r)
	l.checkTemplate(key, r)
	l.checkExclude(key, r)
	if _, shared := router.UpstreamFilter(r.Filter); shared && r.SyncRetained && r.From != router.Local {
		l.warn(key+".sync_retained", "has no effect, because a shared subscription brings no stored values; remove it, or unshare the filter")
	}
	if r.ExactlyOnce {
		l.checkExactlyOnce(c, key, r)
	}
	if destination, ok := c.Session(r.To); ok && r.SyncRetained && !destination.Retain {
		l.warn(key+".sync_retained", "repeats values that session %q then sends unretained, because it has retain: false; remove one of them", r.To)
	}
	if r.MinQoS > r.QoS && !l.failed[key+".qos"] {
		l.fail(key+".min_qos", "is above qos (%d), which is a ceiling; raise qos, or remove min_qos", r.QoS)
	}
}

// checkExactlyOnce also settles what the key implies.
func (l *loader) checkExactlyOnce(c *Config, route string, r *Route) {
	if l.isWritten(route+".qos") && r.QoS != 2 {
		l.fail(route+".qos", "exactly_once needs QoS 2; write qos: 2, or remove it")
	}
	if r.QoS = 2; !l.isWritten(route + ".min_qos") {
		r.MinQoS = 1
	}
	key := route + ".exactly_once"
	for _, end := range []string{r.From, r.To} {
		switch s, _ := c.Session(end); {
		case s.IsAMQP():
			l.fail(key, "session %q is AMQP, which has no QoS 2; remove exactly_once, and let the consumers drop repeats", end)
		case s.Name != "" && s.MaxQoS < 2:
			l.fail(key, "session %q has max_qos: %d, and exactly_once needs QoS 2; remove one of them", end, s.MaxQoS)
		case s.Mode == Ephemeral:
			l.fail(key, "session %q is ephemeral, so the upstream forgets at each disconnect what was in flight; set its mode to persistent", end)
		case s.Mode == Exclusive && c.Cluster == nil:
			l.fail(key, "session %q is exclusive, and a standby with a log of its own cannot know what was in flight; "+
				"set its mode to persistent, and use a cluster for failover", end)
		}
	}
	switch d := c.Durability; {
	case !d.Enabled:
		l.fail(key, "needs the log, which keeps what is in flight over a restart; set durability.enabled: true")
	case d.Persist.Queues == PersistMemory && r.To == router.Local, d.Persist.Sessions == PersistMemory && r.From == router.Local:
		l.fail(key, "local clients' messages in flight would end with the process; set sessions and queues under durability.persist to file")
	}
}

func (l *loader) checkTemplate(route string, r *Route) {
	key := route + ".topic"
	if r.Topic == "" || l.failed[route+".filter"] {
		return
	}
	l.refuse(route, "cannot be combined with topic, which gives the whole new topic", "strip_prefix", "add_prefix")
	if err := router.ValidateTemplate(r.Topic, r.Filter); err != nil {
		l.fail(key, "%q cannot rewrite this route's topics: %v", r.Topic, err)
	}
}

func (l *loader) checkExclude(route string, r *Route) {
	wanted := r.Router().TopicFilter()
	for i, filter := range r.Exclude {
		switch key := itemKey(route+".exclude", i); {
		case !l.checkPlainFilter(key, filter), l.failed[route+".filter"]:
		case !router.Overlap(filter, wanted):
			l.warn(key, "has no effect, because no topic matches both %q and the filter %q; write the topic as it arrives, before any rewrite", filter, wanted)
		case router.Match(filter, wanted):
			l.fail(key, "%q excludes every topic of the filter %q; narrow it, or remove the route", filter, wanted)
		}
	}
}

// checkPlainFilter reports whether a filter is valid, and not shared.
func (l *loader) checkPlainFilter(key, filter string) bool {
	if err := router.ValidateFilter(filter); err != nil {
		l.fail(key, "%q is not a valid filter: %v", filter, err)
	} else if group, inner := router.SplitShare(filter); group != "" {
		l.fail(key, "a shared filter has no meaning here; write %q", inner)
	}
	return !l.failed[key]
}

// resolveEnd gives one end of a route the spelling of the session that it names.
func (l *loader) resolveEnd(c *Config, key string, end *string) bool {
	if !l.require(key, *end, "write local or the name of a session") {
		return false
	}
	names := []string{router.Local}
	for _, s := range c.Sessions {
		names = append(names, s.Name)
	}
	for _, name := range names {
		if strings.EqualFold(name, *end) {
			*end = name
			return true
		}
	}
	if !l.failed["sessions"] {
		l.fail(key, "there is no session %q; %s", *end, suggest(*end, names))
	}
	return false
}

func (l *loader) checkFilter(route string, r *Route) {
	key := route + ".filter"
	if !l.require(key, r.Filter, `write an MQTT filter such as plant/+/temperature or "#"`) {
		return
	}
	if err := router.ValidateFilter(r.Filter); err != nil {
		l.fail(key, "%q is not a valid filter: %v", r.Filter, err)
	} else if group, inner := router.SplitShare(r.Filter); group != "" && r.From == router.Local {
		l.fail(key, "a route from local gets every matching message, so it cannot be shared; write %q", inner)
	}
}

func (l *loader) checkPrefixes(key string, r *Route) {
	for name, prefix := range map[string]string{"strip_prefix": r.StripPrefix, "add_prefix": r.AddPrefix} {
		if err := router.ValidateTopic(prefix); prefix != "" && err != nil {
			l.fail(key+"."+name, "%q cannot start a topic: %v; a prefix is plain text, such as site1/", prefix, err)
		}
	}
	filter := r.Router().TopicFilter()
	switch {
	case r.StripPrefix == "" || l.failed[key+".filter"]:
	case filter == r.StripPrefix && r.AddPrefix == "":
		l.fail(key+".strip_prefix", "leaves an empty topic; strip less, or set add_prefix")
	case !canStartWith(filter, r.StripPrefix):
		l.warn(key+".strip_prefix", "has no effect, because no topic that matches %q starts with %q; correct or remove it", filter, r.StripPrefix)
	}
}

// canStartWith reports whether some topic that matches the filter starts with prefix.
func canStartWith(filter, prefix string) bool {
	for {
		level, filterRest, filterMore := strings.Cut(filter, "/")
		start, prefixRest, prefixMore := strings.Cut(prefix, "/")
		switch {
		case level == "#":
			return true
		case !prefixMore:
			return level == "+" || strings.HasPrefix(level, start)
		case !filterMore, level != "+" && level != start:
			return false
		}
		filter, prefix = filterRest, prefixRest
	}
}
