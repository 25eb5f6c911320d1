package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"holdfast/internal/mqtt"
)

// Probe returns nil if a broker answers at the URL. It must not disturb the session
// on another address of that broker, so it sends no login, and a CONNECT that
// every broker has to refuse: no client ID and no clean start [3.1.1 MQTT-3.1.3-8].
func Probe(ctx context.Context, o Options) error {
	o.Timeout, o.MayWrite = cmp.Or(o.Timeout, defaultTimeout), func() error { return nil }
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	t, err := openTransport(ctx, &o)
	if err != nil {
		return err
	}
	defer t.stream.Close()
	defer t.socket.Close()
	defer context.AfterFunc(ctx, func() { _ = t.socket.Close() })()

	if _, err := t.stream.Write((&mqtt.Connect{Version: mqtt.V311}).Append(nil)); err != nil {
		return err
	}
	reader := mqtt.NewReader(t.stream, maxConnackBytes)
	defer reader.Release()
	frame, err := reader.ReadFrame()
	switch {
	case err != nil && t.handshaken && ctx.Err() == nil:
		return nil // hosted brokers refuse by hanging up, so their handshake has to do
	case err != nil:
		return fmt.Errorf("no CONNACK: %w", err)
	case frame.Type != mqtt.CONNACK:
		return errors.New("the answer is not a CONNACK")
	}
	if connack, _ := (mqtt.Decoder{Version: mqtt.V311, FromServer: true}).Connack(frame); connack.Reason == mqtt.ServerUnavailable {
		return brokerError(mqtt.CONNACK, connack.Reason, &connack.Properties)
	}
	return nil
}
