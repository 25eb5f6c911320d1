package guarantees

import (
	"fmt"
	"net/url"
	"strings"

	"holdfast/internal/config"
	"holdfast/router"
)

func warnings(c *config.Config) []string {
	found := []string{}
	warn := func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) }
	for _, idle := range c.Warnings {
		warn("%v", idle)
	}
	for _, r := range c.Routes {
		source, _ := c.Session(r.From)
		if c.Cluster == nil && source.Mode == config.Exclusive && r.To == router.Local && r.OnNoSubscriber == config.NoSubscriberDrop {
			warn("route %s: after a failover, exclusive session %s delivers to a host where there may be no subscriber, and those messages are dropped; "+
				"set on_no_subscriber: dead_letter, and let devices hold sessions on the standby too", r.Name, source.Name)
		}
		to, toSession := c.Session(r.To)
		if to.Mode == config.Exclusive && r.From != r.To && source.AckAfter != config.AckAfterDestination && c.Cluster == nil {
			warn("route %s: a standby accepts messages for exclusive session %s, which it cannot send until it becomes the owner; "+
				"give each host a session of its own for this route, as docs/standby.md shows", r.Name, to.Name)
		}
		if published := r.Router().DestinationFilter(); toSession && !to.IsAMQP() &&
			strings.HasPrefix(published, "$SYS/") && !strings.HasPrefix(published, "$SYS/broker/connection/") {
			warn("route %s: it publishes under $SYS, which most brokers refuse or discard; give its topics another start with add_prefix or topic", r.Name)
		}
	}
	found = append(found, loopWarnings(c)...)
	for _, l := range c.Broker.Listeners {
		if len(l.ProxyProtocol) > 0 && c.Broker.AdmitsAnonymous(l) && c.Broker.AllowAnonymous == nil {
			warn("listener %s is on loopback, so it admits anonymous clients, those from its load balancer too; set broker.password_file, or allow_anonymous", l.Address)
		}
		if !c.Broker.AdmitsAnonymous(l) && c.Broker.PasswordFile == "" && !l.UseIdentityAsUsername {
			warn("listener %s admits nobody; set broker.password_file, or allow_anonymous: true", l.Address)
		}
	}
	if d := c.Durability; d.Enabled && d.Persist.Retained == config.PersistMemory {
		warn("durability.persist.retained: memory: retained messages end with the process")
	}
	if c.Archive.Enabled && !c.Durability.Enabled {
		warn("durability.enabled: false: a crash loses the messages that the archive has not flushed yet")
	}
	return found
}

// loopWarnings names each route whose messages can come back from the upstream unrecognised.
func loopWarnings(c *config.Config) []string {
	var found []string
	for _, out := range c.Routes {
		destination, ok := c.Session(out.To)
		if !ok || destination.IsAMQP() || destination.Protocol == config.Protocol5 && destination.LoopMark {
			continue
		}
		for _, in := range c.Routes {
			source, ok := c.Session(in.From)
			if !ok || !router.Overlap(out.Router().DestinationFilter(), in.Router().TopicFilter()) || !sameBroker(source, destination) {
				continue
			}
			if cause := unprotected(destination, in); cause != "" {
				found = append(found, fmt.Sprintf("route %s: no loop protection: what it publishes comes back through route %s, and %s; "+
					"use MQTT 5 with loop_mark, or keep the two directions on separate topics", out.Name, in.Name, cause))
				break
			}
		}
	}
	return found
}

// unprotected says why No Local does not help a session that sets no mark, or "" if it does.
func unprotected(destination config.Session, in config.Route) string {
	switch _, shared := router.UpstreamFilter(in.Filter); {
	case destination.Protocol == config.Protocol311:
		return fmt.Sprintf("session %s speaks MQTT 3.1.1, which has neither No Local nor a place for the loop mark", destination.Name)
	case shared:
		return "loop_mark is off while No Local is not allowed on a shared filter"
	case in.From != destination.Name:
		return "loop_mark is off while No Local does not span sessions"
	}
	return ""
}

func sameBroker(a, b config.Session) bool {
	first, firstErr := url.Parse(a.URL)
	second, secondErr := url.Parse(b.URL)
	return firstErr == nil && secondErr == nil && strings.EqualFold(first.Host, second.Host)
}
