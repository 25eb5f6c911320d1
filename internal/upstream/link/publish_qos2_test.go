package link

import (
	"errors"
	"testing"

	"holdfast/internal/mqtt"
	"holdfast/outbox"
)

func TestAnswersToQoS2(t *testing.T) {
	t.Parallel()
	const id = outbox.FirstQoS2PacketID
	// With a window of 1, an answer that kept its place would block the next case.
	c, broker := scripted(t, Options{}, mqtt.Properties{ReceiveMaximum: 1})
	for _, test := range []struct {
		answer mqtt.Ack
		dup    bool
		want   outbox.Outcome
	}{
		{mqtt.Ack{Type: mqtt.PUBREC}, false, outbox.Received},
		{mqtt.Ack{Type: mqtt.PUBREC, Reason: mqtt.PacketIDInUse}, true, outbox.Received},
		{mqtt.Ack{Type: mqtt.PUBREC, Reason: mqtt.PacketIDInUse}, false, outbox.Retry},
		{mqtt.Ack{Type: mqtt.PUBREC, Reason: mqtt.NotAuthorized}, false, outbox.Refused},
		{mqtt.Ack{Type: mqtt.PUBACK}, false, outbox.Accepted},
		{mqtt.Ack{Type: mqtt.PUBREC}, true, outbox.Received},
	} {
		must(t, errors.Join(c.SendQoS2(1, message("t", "", 2), id, test.dup), c.Flush()))
		if p := broker.expectPublish(); p.QoS != 2 || p.PacketID != id || p.Dup != test.dup {
			t.Fatalf("sent %+v", p)
		}
		test.answer.PacketID = id
		broker.send(test.answer, test.answer)
		if got := c.takeConfirms(1); len(got) != 1 || got[0].Token != 1 || got[0].Outcome != test.want {
			t.Fatalf("%+v: got %+v", test, got)
		}
		// A PUBREL needs no PUBLISH before it on the same connection.
		must(t, errors.Join(c.Release(2, id), c.Flush()))
		broker.expectAck(mqtt.PUBREL, id)
		broker.send(mqtt.Ack{Type: mqtt.PUBCOMP, PacketID: id, Reason: mqtt.PacketIDNotFound})
		if got := c.takeConfirms(1); len(got) != 1 || got[0] != (outbox.Confirm{Token: 2}) {
			t.Fatalf("%+v: PUBCOMP gave %+v", test, got)
		}
	}
}
