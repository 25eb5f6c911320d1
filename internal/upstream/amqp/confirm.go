package amqp

import (
	"errors"
	"fmt"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"holdfast/outbox"
)

var errUnknownReturn = errors.New("RabbitMQ returned a message without the " + sequenceHeader + " header")

// collect gives each message its verdict, in the order of publishing.
func (c *Conn) collect() {
	defer close(c.confirms)
	for {
		select {
		case message := <-c.unconfirmed:
			select {
			case <-message.confirmation.Done():
			case <-c.life.Done():
			}
			if verdict, ok := c.judge(message); ok && message.qos > 0 {
				c.confirm(verdict)
			}
			<-c.room
		case <-c.life.Done():
			if len(c.unconfirmed) == 0 {
				return
			}
		}
	}
}

func (c *Conn) judge(message published) (outbox.Confirm, bool) {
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
	<-c.life.Done()
	return verdictAfterEnd(message, c.Err())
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

// verdictAfterEnd clears a message of blame for the end of the connection,
// unless RabbitMQ objected to a message. Where it does not say to which, there
// is no verdict, and the outbox finds the one that drops the connection each time.
func verdictAfterEnd(message published, cause error) (outbox.Confirm, bool) {
	verdict := outbox.Confirm{Token: message.token, Outcome: outbox.Retry, Reason: cause.Error()}
	objection, ok := errors.AsType[*amqp091.Error](cause)
	if !ok || !objection.Server {
		return verdict, true
	}
	switch {
	case strings.Contains(objection.Reason, fmt.Sprintf("message size %d is larger", message.bodyBytes)):
		verdict.Outcome, verdict.Reason = outbox.Refused, objection.Reason
	case strings.Contains(objection.Reason, "message size"):
	case objectsToAMessage(objection):
		return verdict, false
	}
	return verdict, true
}

// Blameless reports that RabbitMQ did not end the connection over a message. It
// covers the one that was being written, which gets no verdict.
func (c *Conn) Blameless() bool {
	objection, ok := errors.AsType[*amqp091.Error](c.Err())
	return !ok || !objection.Server || !objectsToAMessage(objection)
}

func objectsToAMessage(objection *amqp091.Error) bool {
	return objection.Code == amqp091.PreconditionFailed || strings.Contains(objection.Reason, "access to topic")
}

// confirm never waits for the outbox: it adds to the batch that is still in the channel.
func (c *Conn) confirm(verdict outbox.Confirm) {
	var batch []outbox.Confirm
	select {
	case batch = <-c.confirms:
	default:
	}
	c.confirms <- append(batch, verdict)
}
