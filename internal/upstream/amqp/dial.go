// Package amqp publishes an outbox to RabbitMQ. Every message is persistent and
// mandatory, and counts as delivered only on its publisher confirm.
package amqp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"holdfast/internal/config"
	"holdfast/internal/upstream/transport"
)

const defaultTimeout = 30 * time.Second

// Dial connects, and declares what the session names. It does not retry, and
// the context bounds only the call.
func Dial(ctx context.Context, session config.Session, dialer transport.Dialer, tlsConfig *tls.Config) (*Conn, error) {
	timeout := cmp.Or(session.PublishTimeout, defaultTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, defaultTimeout, fmt.Errorf("no answer from RabbitMQ: %w", context.DeadlineExceeded))
	defer cancel()

	settings := settingsOf(&session, tlsConfig)
	var socket net.Conn
	stopWatching := func() bool { return true }
	settings.Dial = func(_, address string) (net.Conn, error) {
		var tcp *net.TCPConn
		stream, err := dialer.Dial(ctx, address, func(conn *net.TCPConn) (net.Conn, error) {
			tcp = conn
			return timedWrites{conn, timeout}, nil
		})
		if err != nil {
			return nil, err
		}
		socket = tcp
		stopWatching = context.AfterFunc(ctx, func() { _ = tcp.Close() })
		return stream, nil
	}

	connection, channel, err := open(&session, settings)
	if !stopWatching() {
		err = context.Cause(ctx)
	}
	if err != nil {
		if connection != nil {
			_ = connection.CloseDeadline(time.Now().Add(closeTimeout))
		}
		if socket != nil {
			_ = socket.Close()
		}
		return nil, err
	}
	return start(socket, connection, channel, &session, timeout), nil
}

func settingsOf(session *config.Session, tlsConfig *tls.Config) amqp091.Config {
	settings := amqp091.Config{TLSClientConfig: tlsConfig, Heartbeat: session.Keepalive, Properties: amqp091.NewConnectionProperties()}
	settings.Properties.SetClientConnectionName("holdfast " + session.Name)
	switch {
	case session.Username != "":
		settings.SASL = []amqp091.Authentication{&amqp091.PlainAuth{Username: session.Username, Password: session.Password.Reveal()}}
	case tlsConfig != nil && len(tlsConfig.Certificates) > 0:
		settings.SASL = []amqp091.Authentication{&amqp091.ExternalAuth{}, &amqp091.PlainAuth{Username: "guest", Password: "guest"}}
	}
	return settings
}

func open(session *config.Session, settings amqp091.Config) (*amqp091.Connection, *amqp091.Channel, error) {
	connection, err := amqp091.DialConfig(session.URL, settings)
	switch {
	case errors.Is(err, amqp091.ErrCredentials), errors.Is(err, amqp091.ErrSASL):
		return nil, nil, transport.RefusedLogin(fmt.Errorf("RabbitMQ refused the login; check the session's username and password: %w", err))
	case errors.Is(err, amqp091.ErrVhost), codeOf(err) == amqp091.NotAllowed:
		return nil, nil, transport.RefusedLogin(fmt.Errorf("RabbitMQ refused the virtual host; check the URL's path and the user's permissions: %w", err))
	case err != nil:
		return nil, nil, err
	}
	if err := declare(connection, session.AMQP); err != nil {
		return connection, nil, err
	}
	channel, err := connection.Channel()
	if err == nil {
		err = channel.Confirm(false)
	}
	return connection, channel, err
}

// timedWrites bounds each write, since RabbitMQ stops reading during an alarm.
type timedWrites struct {
	net.Conn
	timeout time.Duration
}

func (c timedWrites) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
