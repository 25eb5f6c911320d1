package runtime

import (
	"context"
	"errors"
	"fmt"
	"net"

	"holdfast/internal/broker/inprocess"
	"holdfast/internal/config"
	"holdfast/router"
)

// ErrStopped matches, with errors.Is, the error of a call on a runtime that is stopping or has stopped.
var ErrStopped = errors.New("the runtime has stopped")

// Publish sends a message as a local client would, and returns once it is as safe
// as one that such a client has had acknowledged. QoS 0 is sent as QoS 1. The
// message may still arrive after an error. Calls from several goroutines share
// the log's writes.
func (r *Runtime) Publish(ctx context.Context, m router.Message) error {
	if err := r.publisher.Publish(ctx, &m); err != nil {
		return fmt.Errorf("publish to %q: %w", m.Topic, r.unlessStopped(err))
	}
	return nil
}

// Subscribe returns once a subscription is stored under a name, and then calls
// handle with its messages, one at a time and in order, until ctx ends or the
// runtime stops. A nil result acknowledges the message. After an error, or a
// crash, handle gets the message again, so it should bear a repeat.
//
// Messages of QoS 1 and 2 wait for the name while nobody handles it, also across
// restarts, as they do for a client's persistent session. A new filter replaces
// the name's earlier one.
func (r *Runtime) Subscribe(ctx context.Context, name, filter string, handle func(context.Context, router.Message) error) error {
	if err := r.subscriber.Subscribe(ctx, name, filter, handle); err != nil {
		return fmt.Errorf("subscription %q: %w", name, r.unlessStopped(err))
	}
	return nil
}

// Unsubscribe deletes a name's subscription and the messages that wait for it.
// It waits for the handler to return, so the handler must not call it.
func (r *Runtime) Unsubscribe(ctx context.Context, name string) error {
	if err := r.subscriber.Delete(ctx, name); err != nil {
		return fmt.Errorf("subscription %q: %w", name, r.unlessStopped(err))
	}
	return nil
}

func (r *Runtime) unlessStopped(err error) error {
	if r.life.Err() != nil {
		return ErrStopped
	}
	return err
}

// acceptProgram stops ahead of the broker, so that what a handler finishes is still acknowledged.
func (r *Runtime) acceptProgram(context.Context, *config.Config) error {
	admit := func(pipe net.Conn) { r.admit(pipe, &config.Listener{Address: config.InProcess}) }
	r.publisher = inprocess.NewPublisher(admit)
	r.subscriber = inprocess.NewSubscriber(admit, r.logger.Named("embedded"))
	r.parts.add(part{stop: func(ctx context.Context) error {
		r.subscriber.Close(ctx)
		return nil
	}})
	return nil
}
