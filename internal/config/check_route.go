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
	case toKnown:
		l.refuse(key, "applies only to a route to local", "on_no_subscriber")
	}
	if r.Overflow != Reject && r.MaxQueuedBytes == 0 && !l.failed[key+".max_queued_bytes"] {
		l.warn(key+".overflow", "has no effect without a limit; set max_queued_bytes")
	}
	l.checkFilter(key, r)
	l.checkPrefixes(key, r)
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
	_, filter := router.SplitShare(r.Filter)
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
