package link

import (
	"context"
	"strings"

	"holdfast/internal/mqtt"
	"holdfast/router"
)

// requestOverheadBytes is the most that a SUBSCRIBE adds to its one filter.
const requestOverheadBytes = 15

// Subscribe asks for one filter and returns the broker's code: the granted QoS,
// or a refusal. An error means that no answer came. A filter that the CONNACK
// rules out is refused here, because some brokers would grant it as a plain
// topic. On MQTT 5 retained messages come only for a new subscription, and
// messages keep their retain flag.
func (c *Conn) Subscribe(ctx context.Context, s Subscription) (mqtt.Reason, error) {
	group, _ := router.SplitShare(s.Filter)
	switch {
	case router.ValidateFilter(s.Filter) != nil:
		return mqtt.TopicFilterInvalid, nil
	case group != "" && !c.granted.SharedSubscriptions:
		return mqtt.SharedSubscriptionsNotSupported, nil
	case strings.ContainsAny(s.Filter, "+#") && !c.granted.Wildcards:
		return mqtt.WildcardSubscriptionsNotSupported, nil
	case len(s.Filter)+requestOverheadBytes > c.granted.MaxPacketBytes:
		return mqtt.PacketTooLarge, nil
	}
	_, shared := router.UpstreamFilter(s.Filter)
	s.NoLocal = s.NoLocal && !shared // [MQTT-3.8.3-4]
	if !c.granted.SubscriptionIDs || s.ID > mqtt.MaxSubscriptionID {
		s.ID = 0
	}
	return c.control.subscribe(ctx, s)
}

// Unsubscribe removes exactly that filter and returns the broker's code, which
// on 3.1.1 is always Success. An error means that no answer came.
func (c *Conn) Unsubscribe(ctx context.Context, filter string) (mqtt.Reason, error) {
	if router.ValidateFilter(filter) != nil {
		return mqtt.TopicFilterInvalid, nil
	}
	return c.control.unsubscribe(ctx, filter)
}

func (c *Conn) onSuback(frame mqtt.Frame) error {
	packetID, reason, err := c.decodeSuback(frame)
	if err != nil {
		return err
	}
	if x, ours := c.exchanges.complete(packetID, frame.Type); ours {
		c.inbound.subscribed = c.inbound.subscribed || frame.Type == mqtt.SUBACK
		x.onAnswer(&answer{reason: reason})
	}
	return nil
}
