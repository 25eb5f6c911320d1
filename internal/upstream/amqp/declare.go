package amqp

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/rabbitmq/amqp091-go"

	"holdfast/internal/config"
)

// declare runs on every connection, so a deleted queue or binding comes back.
// An exchange that exists is used whatever its type. A missing one is created
// only along with a queue: alone, it would turn every message into a dead letter.
func declare(connection *amqp091.Connection, wanted config.AMQP) error {
	missing, err := exchangeMissing(connection, wanted.Exchange)
	switch {
	case err != nil:
		return err
	case wanted.Queue != "":
		return onChannel(connection, func(channel *amqp091.Channel) error { return declareQueue(channel, wanted, missing) })
	case missing:
		return fmt.Errorf("the exchange %q does not exist; create it, correct amqp.exchange, or set amqp.queue to have both declared", wanted.Exchange)
	}
	return nil
}

func exchangeMissing(connection *amqp091.Connection, name string) (bool, error) {
	if name == amqp091.DefaultExchange {
		return false, nil
	}
	err := onChannel(connection, func(channel *amqp091.Channel) error {
		return channel.ExchangeDeclarePassive(name, amqp091.ExchangeTopic, true, false, false, false, nil)
	})
	switch codeOf(err) {
	case amqp091.NotFound:
		return true, nil
	case amqp091.AccessRefused: // the user may still be allowed to publish to it
		return false, nil
	}
	return false, err
}

func declareQueue(channel *amqp091.Channel, wanted config.AMQP, withExchange bool) error {
	const durable = true
	if withExchange {
		if err := channel.ExchangeDeclare(wanted.Exchange, amqp091.ExchangeTopic, durable, false, false, false, nil); err != nil {
			return fmt.Errorf("cannot declare the exchange %q; create it or correct amqp.exchange: %w", wanted.Exchange, err)
		}
	}
	kind := cmp.Or(wanted.QueueType, amqp091.QueueTypeClassic)
	_, err := channel.QueueDeclare(wanted.Queue, durable, false, false, false, amqp091.Table{amqp091.QueueTypeArg: kind})
	if code := codeOf(err); code == amqp091.PreconditionFailed || code == amqp091.ResourceLocked {
		return fmt.Errorf("the queue %q conflicts with the durable %s queue that we declare; change amqp.queue or amqp.queue_type, "+
			"or leave amqp.queue out to use the queue as it is: %w", wanted.Queue, kind, err)
	}
	if err == nil && wanted.Exchange != amqp091.DefaultExchange { // which takes no bindings
		err = channel.QueueBind(wanted.Queue, wanted.BindingKey, wanted.Exchange, false, nil)
	}
	if err != nil {
		return fmt.Errorf("cannot declare the queue %q and bind it to %q: %w", wanted.Queue, wanted.Exchange, err)
	}
	return nil
}

// onChannel gives a step its own channel, since a refusal closes it.
func onChannel(connection *amqp091.Connection, step func(*amqp091.Channel) error) error {
	channel, err := connection.Channel()
	if err != nil {
		return err
	}
	if err := step(channel); err != nil {
		return err
	}
	return channel.Close()
}

func codeOf(err error) int {
	if refusal, ok := errors.AsType[*amqp091.Error](err); ok {
		return refusal.Code
	}
	return 0
}
