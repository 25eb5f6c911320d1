package link

import (
	"errors"
	"net"

	"holdfast/internal/mqtt"
	"holdfast/outbox"
)

func (c *Conn) onPuback(frame mqtt.Frame, b *batch) error {
	ack, err := c.decoder.Ack(frame)
	if err != nil {
		return err
	}
	x, ours := c.exchanges.complete(ack.PacketID, mqtt.PUBACK)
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
	b.confirms = append(b.confirms, confirm)
	return nil
}

// outcomeOf takes a refusal as final only if it is about the message itself.
func outcomeOf(refusal mqtt.Reason) outbox.Outcome {
	switch refusal {
	case mqtt.NotAuthorized, mqtt.TopicNameInvalid, mqtt.PacketTooLarge, mqtt.PayloadFormatInvalid,
		mqtt.RetainNotSupported, mqtt.QoSNotSupported:
		return outbox.Refused
	}
	return outbox.Retry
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

// retryInFlight asks for a retry of all that is unconfirmed if the broker leaves
// for a reason of its own, so that the outbox blames no message for it.
func (c *Conn) retryInFlight(reason mqtt.Reason, b *batch) {
	switch reason {
	case mqtt.ServerUnavailable, mqtt.ServerBusy, mqtt.ServerShuttingDown, mqtt.KeepAliveTimeout, mqtt.SessionTakenOver,
		mqtt.ReceiveMaximumExceeded, mqtt.MessageRateTooHigh, mqtt.QuotaExceeded, mqtt.AdministrativeAction,
		mqtt.UseAnotherServer, mqtt.ServerMoved, mqtt.ConnectionRateExceeded, mqtt.MaximumConnectTime:
		for _, x := range c.exchanges.open {
			if x.onAnswer == nil {
				b.confirms = append(b.confirms, outbox.Confirm{Token: x.token, Outcome: outbox.Retry, Reason: reason.String()})
			}
		}
	}
}

// Blameless reports that the connection ended by silence or by our own choice,
// and not because the broker hung up.
func (c *Conn) Blameless() bool {
	err := c.Err()
	if cause, ok := errors.AsType[net.Error](err); ok && cause.Timeout() {
		return true
	}
	return errors.Is(err, errNoPingAnswer) || errors.Is(err, outbox.ErrStalled) || errors.Is(err, ErrClosed)
}
