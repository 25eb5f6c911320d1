package amqp

import (
	"errors"
	"fmt"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"holdfast/outbox"
)

var errUnknownReturn = errors.New("RabbitMQ returned a message without the " + sequenceHeader + " header")

// confirmLoop gives each message its result, in the order of publishing.
func (c *Conn) confirmLoop() {
	defer close(c.confirms)
	for {
		select {
		case message := <-c.unconfirmed:
			select {
			case <-message.confirmation.Done():
			case <-c.ctx.Done():
			}
			if result, ok := c.resultOf(message); ok && message.qos > 0 {
				c.confirm(result)
			}
			<-c.slots
		case <-c.ctx.Done():
			if len(c.unconfirmed) == 0 {
				return
			}
		}
	}
}

func (c *Conn) resultOf(message published) (outbox.Confirm, bool) {
	// RabbitMQ returns a message before it acknowledges it, so look in this order.
	acknowledged := message.confirmation.Acked()
	c.takeReturns()
	reason, returned := c.returned[message.sequence]
	delete(c.returned, message.sequence)

	switch {
	case returned:
		return outbox.Confirm{Token: message.token, Outcome: outbox.Refused, Reason: reason}, true
	case acknowledged && !errors.Is(c.Err(), errUnknownReturn):
		return outbox.Confirm{Token: message.token, Outcome: outbox.Accepted}, true
	case c.Err() == nil && !c.channel.IsClosed():
		return outbox.Confirm{Token: message.token, Outcome: outbox.Retry, Reason: "RabbitMQ sent a nack: a queue is full or unavailable"}, true
	}
	<-c.ctx.Done()
	return resultAfterClose(message, c.Err())
}

func (c *Conn) takeReturns() {
	for len(c.returns) > 0 {
		back := <-c.returns
		sequence, ours := back.Headers[sequenceHeader].(int64)
		if !ours {
			c.end(errUnknownReturn)
		}
		c.returned[sequence] = fmt.Sprintf("unroutable: the exchange %q has no queue bound for the routing key %q (%d %s)",
			back.Exchange, back.RoutingKey, back.ReplyCode, back.ReplyText)
	}
}

// resultAfterClose decides for a message that was unconfirmed when the connection
// ended. It is retried, unless RabbitMQ closed the channel because of a message.
// If RabbitMQ does not say which, there is no result, and the outbox finds the
// message by sending one at a time.
func resultAfterClose(message published, cause error) (outbox.Confirm, bool) {
	result := outbox.Confirm{Token: message.token, Outcome: outbox.Retry, Reason: cause.Error()}
	closeErr, ok := errors.AsType[*amqp091.Error](cause)
	if !ok || !closeErr.Server {
		return result, true
	}
	switch {
	case strings.Contains(closeErr.Reason, fmt.Sprintf("message size %d is larger", message.bodyBytes)):
		result.Outcome, result.Reason = outbox.Refused, closeErr.Reason
	case strings.Contains(closeErr.Reason, "message size"):
	case causedByMessage(closeErr):
		return result, false
	}
	return result, true
}

// Blameless reports that RabbitMQ did not end the connection over a message. It
// covers the one that was being written, which gets no result.
func (c *Conn) Blameless() bool {
	closeErr, ok := errors.AsType[*amqp091.Error](c.Err())
	return !ok || !closeErr.Server || !causedByMessage(closeErr)
}

func causedByMessage(closeErr *amqp091.Error) bool {
	return closeErr.Code == amqp091.PreconditionFailed || strings.Contains(closeErr.Reason, "access to topic")
}

// confirm never waits for the outbox: it adds to the batch that is still in the channel.
func (c *Conn) confirm(result outbox.Confirm) {
	var batch []outbox.Confirm
	select {
	case batch = <-c.confirms:
	default:
	}
	c.confirms <- append(batch, result)
}
