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

const samplePause, redialPause = 500 * time.Millisecond, 100 * time.Millisecond

// runTraffic plays an application at the upstream, and a machine at whichever local broker answers.
func runTraffic(ctx context.Context, cloud string, local []string, out io.Writer) error {
	show := func(direction string) func(*paho.Publish) {
		return func(message *paho.Publish) {
			_, _ = fmt.Fprintf(out, "%s  %s  %-34s %s\n", time.Now().Format(time.TimeOnly), direction,
				cli.Escape(message.Topic), cli.Escape(fmt.Sprintf("%.200s", message.Payload)))
		}
	}
	application := &device{id: "demo-application", addresses: []string{cloud}, filter: "site1/#", show: show("local -> cloud")}
	machine := &device{id: "demo-machine", addresses: local, filter: "plant/#", show: show("cloud -> local")}
	for _, d := range []*device{application, machine} {
		defer d.disconnect()
		if err := d.connect(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
	for sample, readings := 0, 0; ctx.Err() == nil; sample++ {
		if sample%3 == 0 {
			application.publish(ctx, command(sample))
		} else {
			readings++
			machine.publish(ctx, telemetry(readings))
		}
		pause(ctx, samplePause)
	}
	return nil
}

func command(sample int) *paho.Publish {
	return &paho.Publish{Topic: "site1/cmd/press/speed", QoS: 1, Payload: fmt.Appendf(nil, `{"rpm":%d}`, 1200+50*(sample%7))}
}

func telemetry(reading int) *paho.Publish {
	celsius := 62 + 4*math.Sin(float64(reading)/3)
	return &paho.Publish{Topic: "plant/telemetry/press/temperature", QoS: 1, Retain: true, Payload: fmt.Appendf(nil, `{"reading":%d,"celsius":%.1f}`, reading, celsius)}
}

// device keeps a session, and shows what others publish under its filter.
type device struct {
	id, filter string
	addresses  []string
	show       func(*paho.Publish)

	turn   int
	client *paho.Client // nil while it is not connected
}

// publish tries one address after another until the message is acknowledged.
func (d *device) publish(ctx context.Context, message *paho.Publish) {
	for ctx.Err() == nil && (d.client == nil || !d.try(ctx, message)) {
		if d.disconnect(); d.connect(ctx) != nil {
			pause(ctx, redialPause)
		}
	}
}

// try is false if the connection ended without an answer. Paho itself would wait for the session to resume.
func (d *device) try(ctx context.Context, message *paho.Publish) bool {
	connected, cancel := context.WithCancel(ctx)
	defer cancel()
	go func(ended <-chan struct{}) {
		select {
		case <-ended:
			cancel()
		case <-connected.Done():
		}
	}(d.client.Done())
	answer, _ := d.client.Publish(connected, message)
	return answer != nil
}

func (d *device) connect(ctx context.Context) error {
	address := d.addresses[d.turn%len(d.addresses)]
	d.turn++
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	client := paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(conn),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(received paho.PublishReceived) (bool, error) {
			d.show(received.Packet)
			return true, nil
		}},
	})
	connack, err := client.Connect(ctx, &paho.Connect{
		ClientID: d.id, KeepAlive: 30, Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))},
	})
	if err == nil && !connack.SessionPresent {
		_, err = client.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: d.filter, QoS: 1, NoLocal: true}}})
	}
	if err != nil {
		return errors.Join(fmt.Errorf("connect the sample client to %s: %w", address, err), conn.Close())
	}
	d.client = client
	return nil
}

func (d *device) disconnect() {
	if d.client != nil {
		_ = d.client.Disconnect(&paho.Disconnect{})
		d.client = nil
	}
}

// pause is false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// lockedWriter lets several goroutines print whole lines.
type lockedWriter struct {
	mu sync.Mutex
	to io.Writer
}

func (w *lockedWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(line)
}
