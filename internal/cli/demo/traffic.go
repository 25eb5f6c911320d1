package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"holdfast/internal/cli"
)

const samplePause = 500 * time.Millisecond

// runTraffic plays an application at the upstream and a machine at the local broker.
func runTraffic(ctx context.Context, cloud, local string, bridged func() bool, out io.Writer) error {
	var printing sync.Mutex
	show := func(direction string) func(*paho.Publish) {
		return func(message *paho.Publish) {
			printing.Lock()
			defer printing.Unlock()
			_, _ = fmt.Fprintf(out, "%s  %s  %-34s %s\n", time.Now().Format(time.TimeOnly), direction,
				cli.Escape(message.Topic), cli.Escape(fmt.Sprintf("%.200s", message.Payload)))
		}
	}
	application, err := subscriber(ctx, cloud, "demo-application", "site1/#", show("local -> cloud"))
	if err != nil {
		return err
	}
	defer func() { _ = application.Disconnect(&paho.Disconnect{}) }()
	machine, err := subscriber(ctx, local, "demo-machine", "plant/#", show("cloud -> local"))
	if err != nil {
		return err
	}
	defer func() { _ = machine.Disconnect(&paho.Disconnect{}) }()

	for !bridged() && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	for sample := 0; ctx.Err() == nil; sample++ {
		sender, message := machine, telemetry(sample)
		if sample%3 == 0 {
			sender, message = application, command(sample)
		}
		if _, err := sender.Publish(ctx, message); err != nil && ctx.Err() == nil {
			_, _ = fmt.Fprintf(out, "could not publish %s: %v\n", message.Topic, err)
		}
		select {
		case <-time.After(samplePause):
		case <-ctx.Done():
		}
	}
	return nil
}

func command(sample int) *paho.Publish {
	return &paho.Publish{Topic: "site1/cmd/press/speed", QoS: 1, Payload: fmt.Appendf(nil, `{"rpm":%d}`, 1200+50*(sample%7))}
}

func telemetry(sample int) *paho.Publish {
	celsius := 62 + 4*math.Sin(float64(sample)/5)
	return &paho.Publish{Topic: "plant/telemetry/press/temperature", QoS: 1, Retain: true, Payload: fmt.Appendf(nil, `{"celsius":%.1f}`, celsius)}
}

// subscriber returns a client that shows what others publish under the filter.
func subscriber(ctx context.Context, address, clientID, filter string, show func(*paho.Publish)) (*paho.Client, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	client := paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(conn),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(received paho.PublishReceived) (bool, error) {
			show(received.Packet)
			return true, nil
		}},
	})
	if _, err := client.Connect(ctx, &paho.Connect{ClientID: clientID, CleanStart: true, KeepAlive: 30}); err != nil {
		return nil, fmt.Errorf("connect the sample client to %s: %w", address, err)
	}
	subscription := paho.SubscribeOptions{Topic: filter, QoS: 1, NoLocal: true}
	if _, err := client.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{subscription}}); err != nil {
		return nil, errors.Join(fmt.Errorf("subscribe the sample client on %s: %w", address, err), conn.Close())
	}
	return client, nil
}
