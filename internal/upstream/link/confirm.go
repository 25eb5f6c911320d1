package link

import (
	"errors"
	"net"

	"holdfast/internal/mqtt"
	"holdfast/outbox"
)

func (c *Conn) onPuback(frame mqtt.Frame, b *batch) error {
	ack, err := c.decodeAck(frame)
	if err != nil {
		return err
	}
	x, ours := c.exchanges.complete(ack.PacketID, mqtt.PUBACK)
	if !ours { // RabbitMQ on 3.1.1 takes QoS 2 as QoS 1
		x, ours = c.exchanges.complete(ack.PacketID, mqtt.PUBREC)
	}
	if !ours { // some brokers answer an earlier connection's publish, or answer twice
		return nil
	}
	<-c.window
	if x.onAnswer != nil {
		x.onAnswer(&answer{reason: ack.Reason, text: ack.ReasonString})
		return nil
	}
	confirm := outbox.Confirm{Token: x.token}
	if ack.Reason.Failed() {
		confirm.Outcome, confirm.Reason = outcomeOf(ack.Reason), explain(ack.Reason, ack.ReasonString)
	}
	c.addConfirm(b, confirm)
	return nil
}

// addConfirm sizes a batch's confirmations once, for the answers that may follow: the receiver keeps them, so none is reused.
func (c *Conn) addConfirm(b *batch, confirm outbox.Confirm) {
	if b.confirms == nil {
		b.confirms = make([]outbox.Confirm, 0, 1+min(len(c.window), c.reader.Buffered()/mqtt.ShortAckBytes))
	}
	b.confirms = append(b.confirms, confirm)
}

// outcomeOf takes a refusal as final only if it is about the message itself.
func outcomeOf(refusal mqtt.Reason) outbox.Outcome {
	switch refusal {
	case mqtt.NotAuthorized, mqtt.TopicNameInvalid, mqtt.PacketTooLarge, mqtt.PayloadFormatInvalid,
		mqtt.RetainNotSupported, mqtt.QoSNotSupported:
		return outbox.Refused
	case mqtt.QuotaExceeded, mqtt.PacketIDInUse:
		return outbox.Retry
	}
	return outbox.Failed
}

// confirm never waits for the receiver: it adds to the batch that is still in the channel.
func (c *Conn) confirm(confirms []outbox.Confirm) {
	if len(confirms) == 0 {
		return
	}
	c.confirmsMu.Lock()
	defer c.confirmsMu.Unlock()
	select {
	case earlier := <-c.confirms:
		confirms = append(earlier, confirms...)
	default:
	}
	c.confirms <- confirms
}

// hangUp returns the broker's DISCONNECT, if that is what ended the connection.
func (c *Conn) hangUp() (*BrokerError, bool) {
	cause, ok := errors.AsType[*BrokerError](c.Err())
	return cause, ok && cause.Packet == mqtt.DISCONNECT
}

// Complaint returns a reason for hanging up that brokers give both for a bad message and when they are busy.
func (c *Conn) Complaint() string {
	if cause, ok := c.hangUp(); ok {
		switch cause.Reason {
		case mqtt.QuotaExceeded, mqtt.UnspecifiedError, mqtt.ImplementationSpecificError:
			return explain(cause.Reason, cause.Text)
		}
	}
	return ""
}

// Blameless reports that the connection ended by silence, by our own choice,
// or for a reason of the broker's own.
func (c *Conn) Blameless() bool {
	if cause, ok := c.hangUp(); ok {
		switch cause.Reason {
		case mqtt.ServerUnavailable, mqtt.ServerBusy, mqtt.ServerShuttingDown, mqtt.KeepAliveTimeout, mqtt.SessionTakenOver,
			mqtt.ReceiveMaximumExceeded, mqtt.MessageRateTooHigh, mqtt.AdministrativeAction,
			mqtt.UseAnotherServer, mqtt.ServerMoved, mqtt.ConnectionRateExceeded, mqtt.MaximumConnectTime:
			return true
		}
	}
	err := c.Err()
	if cause, ok := errors.AsType[net.Error](err); ok && cause.Timeout() {
		return true
	}
	_, forbidden := errors.AsType[forbiddenError](err)
	return forbidden || errors.Is(err, errNoPingAnswer) || errors.Is(err, outbox.ErrStalled) || errors.Is(err, ErrClosed) || errors.Is(err, ErrExpandsTooFar)
}
