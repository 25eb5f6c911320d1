package broker

import (
	"cmp"

	"holdfast/durability"
	"holdfast/internal/api"
	"holdfast/internal/mqtt"
	"holdfast/router"
)

// PublishAsOperator takes a message as from a local client that no ACL binds, and returns once it is synced.
func (b *Broker) PublishAsOperator(request api.PublishRequest) (result api.Published, err error) {
	m := router.Message{
		Topic: request.Topic, Payload: append(request.PayloadBase64, request.Payload...), QoS: *cmp.Or(request.QoS, new(byte(1))), Retain: request.Retain,
	}
	batch := b.Begin()
	limits := b.settings
	switch invalid := router.ValidateTopic(m.Topic); {
	case invalid != nil:
		err = api.Errorf(api.Invalid, "invalid topic %q: %v", m.Topic, invalid)
	case isReserved(m.Topic), limits.tooDeep(m.Topic), limits.UTF8Validation && !mqtt.IsPortableName(m.Topic):
		err = api.Errorf(api.Invalid, "the topic %q is reserved, or breaks broker.max_topic_depth or broker.utf8_validation", m.Topic)
	case m.QoS > 2:
		err = api.Errorf(api.Invalid, "invalid QoS %d: use 0, 1 or 2", m.QoS)
	case request.Payload != "" && len(request.PayloadBase64) > 0:
		err = api.Errorf(api.Invalid, "give payload or payload_base64, not both")
	case m.Size() > limits.MaxPacketSize:
		err = api.Errorf(api.Invalid, "the message is above broker.max_packet_size")
	default:
		if m.ArrivedUnixMs = batch.nowUnixMs; b.tracer.On() {
			b.tracer.Emit(api.TraceEvent{Event: api.EventPublish, Detail: "from the admin API"}, &m)
		}
		if result.Heard, err = batch.enter(Publisher{}, m); err != nil {
			err = api.Errorf(api.Unavailable, "the message was refused: %v", err)
		}
	}
	batch.Commit()
	return result, cmp.Or(err, b.log.Wait(b.log.End(), durability.Synced))
}
