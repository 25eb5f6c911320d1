package cluster

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

const (
	// silence is how long a device waits for an answer before it tries the next node.
	silence = 3 * time.Second
	window  = 8
)

var sendPause = flag.Duration("pause", 10*time.Millisecond, "the time between two messages of a sender")

// device is a client with a persistent session that goes round the addresses, as one behind a load balancer does.
type device struct {
	t         testing.TB
	id        string
	addresses []string
	turn      int
	// hasSession is set once a broker has acknowledged the session, which must then never be lost.
	hasSession  bool
	connections atomic.Int64

	conn   net.Conn
	reader *mqtt.Reader
}

var decoder = mqtt.Decoder{Version: mqtt.V5, FromServer: true}

// run calls serve on one connection after another, until the test ends.
func (d *device) run(serve func(context.Context) error) {
	ctx := d.t.Context()
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; d.turn++ {
			conn, err := net.Dial("tcp", d.addresses[d.turn%len(d.addresses)])
			if err == nil {
				d.conn, d.reader = conn, mqtt.NewReader(conn, 0)
				release := context.AfterFunc(ctx, func() { _ = conn.Close() })
				if d.connect() == nil {
					_ = serve(ctx) // whatever ended it, the next connection goes on
				}
				release()
				_ = conn.Close()
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
	d.t.Cleanup(running.Wait)
}

func (d *device) connect() error {
	connect := mqtt.Connect{Version: mqtt.V5, ClientID: d.id}
	connect.Properties.SessionExpirySeconds = new(uint32(86400))
	d.send(connect.Append(nil))
	frame, err := d.read(silence)
	if err != nil {
		return err
	}
	connack, err := decoder.Connack(frame)
	if err != nil || connack.Reason.Failed() {
		return errors.New("refused")
	}
	if d.hasSession && !connack.SessionPresent {
		d.t.Errorf("%s: the session of %s was lost", now(), d.id)
	}
	d.hasSession = true
	d.connections.Add(1)
	return nil
}

// send leaves a failure for the next read to find.
func (d *device) send(packet []byte) {
	_ = d.conn.SetWriteDeadline(time.Now().Add(silence))
	_, _ = d.conn.Write(packet)
}

func (d *device) ack(kind mqtt.Type, packetID uint16) {
	d.send(mqtt.Ack{Type: kind, PacketID: packetID}.Append(nil, mqtt.V5))
}

func (d *device) read(patience time.Duration) (mqtt.Frame, error) {
	_ = d.conn.SetReadDeadline(time.Now().Add(patience))
	return d.reader.ReadFrame()
}

func now() string { return time.Now().Format("15:04:05.000") }

// sender publishes 0, 1, 2 and so on, a window at a time, and resumes as the specification says.
type sender struct {
	device
	topic string
	qos   byte
	// next and inFlight belong to the connection's goroutine.
	next     int
	inFlight []flight
	// acked counts the messages that the broker has taken over, by PUBACK or PUBREC.
	acked atomic.Int64
	// finishing stops new messages. Those in flight are completed, since Mosquitto passes QoS 2 on only at PUBREL.
	finishing, finished atomic.Bool
}

type flight struct {
	number   int
	received bool // PUBREC has come
}

func (f flight) packetID() uint16 { return uint16(f.number%65535) + 1 }

func (s *sender) transmit(f flight, again bool) {
	if f.received {
		s.ack(mqtt.PUBREL, f.packetID())
		return
	}
	publish := mqtt.Publish{Topic: s.topic, QoS: s.qos, PacketID: f.packetID(), Dup: again, Payload: fmt.Appendf(nil, "%0100d", f.number)}
	s.send(publish.Append(nil, mqtt.V5))
}

func (s *sender) serve(ctx context.Context) error {
	for _, f := range s.inFlight {
		s.transmit(f, true)
	}
	for heard, due := time.Now(), time.Now(); ctx.Err() == nil && time.Since(heard) < silence; {
		if time.Now().After(due) {
			if due = time.Now().Add(*sendPause); len(s.inFlight) < window && !s.finishing.Load() {
				s.inFlight = append(s.inFlight, flight{number: s.next})
				s.transmit(flight{number: s.next}, false)
				s.next++
			}
		}
		if s.finishing.Load() && len(s.inFlight) == 0 {
			s.finished.Store(true)
		}
		frame, err := s.read(*sendPause)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		} else if err != nil || frame.Type == mqtt.DISCONNECT {
			return err
		}
		heard = time.Now()
		ack, err := decoder.Ack(frame)
		i := slices.IndexFunc(s.inFlight, func(f flight) bool { return f.packetID() == ack.PacketID })
		if err != nil || i < 0 || ack.Type != mqtt.PUBCOMP && ack.Reason.Failed() {
			s.t.Errorf("%s: %s got the %s %+v (%v) with %+v in flight", now(), s.id, frame.Type, ack, err, s.inFlight)
			return err
		}
		s.acked.Store(max(s.acked.Load(), int64(s.inFlight[i].number+1)))
		if ack.Type == mqtt.PUBREC {
			s.inFlight[i].received = true
			s.ack(mqtt.PUBREL, ack.PacketID)
		} else {
			s.inFlight = slices.Delete(s.inFlight, i, i+1)
		}
	}
	return nil
}

// receiver subscribes once, and fails the test at the first gap in the numbers.
type receiver struct {
	device
	topic      string
	subscribed atomic.Bool
	// unreleased holds the QoS 2 packet IDs between PUBLISH and PUBREL, which outlast a connection.
	unreleased map[uint16]bool
	// due is the first number that has not come.
	due, repeats atomic.Int64
}

func (r *receiver) serve(context.Context) error {
	if !r.subscribed.Load() {
		r.send((&mqtt.Subscribe{PacketID: 1, Subscriptions: []mqtt.Subscription{{Filter: r.topic, QoS: 2}}}).Append(nil, mqtt.V5))
	}
	for heard := time.Now(); time.Since(heard) < silence; {
		frame, err := r.read(silence / 6)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			r.send(mqtt.AppendPing(nil, mqtt.PINGREQ))
			continue
		} else if err != nil {
			return err
		}
		switch heard = time.Now(); frame.Type {
		case mqtt.SUBACK:
			r.subscribed.Store(true)
		case mqtt.PUBLISH:
			err = r.onPublish(frame)
		case mqtt.PUBREL:
			var release mqtt.Ack
			if release, err = decoder.Ack(frame); err == nil {
				delete(r.unreleased, release.PacketID)
				r.ack(mqtt.PUBCOMP, release.PacketID)
			}
		}
		if err != nil {
			r.t.Errorf("%s: %s: %v", now(), r.id, err)
		}
	}
	return nil
}

func (r *receiver) onPublish(frame mqtt.Frame) error {
	var publish mqtt.Publish
	if err := decoder.Publish(frame, &publish); err != nil {
		return err
	}
	isNew := !r.unreleased[publish.PacketID] || publish.QoS < 2
	if publish.QoS == 2 {
		r.unreleased[publish.PacketID] = true
		r.ack(mqtt.PUBREC, publish.PacketID)
	} else {
		r.ack(mqtt.PUBACK, publish.PacketID)
	}
	number, err := strconv.ParseInt(string(publish.Payload), 10, 64)
	switch due := r.due.Load(); {
	case err != nil, !isNew:
	case number < due:
		r.repeats.Add(1)
	default:
		if r.due.Store(number + 1); number > due {
			err = fmt.Errorf("got %d where %d was due", number, due)
		}
	}
	return err
}

// flow is numbered messages on one topic, from one device to another.
type flow struct {
	sender
	to receiver
	// exactlyOnce holds at QoS 2 between local clients, and over the routes that ask for it.
	exactlyOnce bool
}

func startFlow(t testing.TB, topic string, qos byte, from, to []string) *flow {
	t.Helper()
	f := &flow{
		sender:      sender{device: device{t: t, id: "from-" + topic, addresses: from, turn: int(qos)}, topic: topic, qos: qos},
		to:          receiver{device: device{t: t, id: "to-" + topic, addresses: to, turn: int(qos) + 1}, topic: topic, unreleased: map[uint16]bool{}},
		exactlyOnce: qos == 2 && (strings.HasPrefix(topic, "local/") || strings.HasPrefix(topic, "once/")),
	}
	f.to.run(f.to.serve)
	testenv.Eventually(t, f.to.id+" to subscribe", f.to.subscribed.Load)
	f.run(f.serve)
	return f
}

// traffic is flows that run together.
type traffic []*flow

// localTraffic runs QoS 1 and 2 between clients of the given addresses.
func localTraffic(t testing.TB, addresses ...string) traffic {
	t.Helper()
	return traffic{startFlow(t, "local/1", 1, addresses, addresses), startFlow(t, "local/2", 2, addresses, addresses)}
}

// bridgedTraffic adds QoS 1 and 2 in both directions over the routes of bridge and exactRoutes.
func bridgedTraffic(t testing.TB, upstream string, addresses ...string) traffic {
	t.Helper()
	flows, cloud := localTraffic(t, addresses...), []string{upstream}
	for qos := byte(1); qos <= 2; qos++ {
		flows = append(flows, startFlow(t, fmt.Sprint("outbound/", qos), qos, addresses, cloud), startFlow(t, fmt.Sprint("inbound/", qos), qos, cloud, addresses))
	}
	return append(flows, startFlow(t, "once/out", 2, addresses, cloud), startFlow(t, "once/in", 2, cloud, addresses))
}

// exactRoutes follow the routes of bridge.
const exactRoutes = `  - {name: once-up, from: local, to: cloud, filter: once/out, exactly_once: true}
  - {name: once-down, from: cloud, to: local, filter: once/in, exactly_once: true}
`

// bridge is a config with a route each way.
func bridge(upstreamURL string) string {
	return fmt.Sprintf(`
sessions: [{name: cloud, url: %q, client_id: edge}]
routes:
  - {name: up, from: local, to: cloud, filter: "outbound/#"}
  - {name: down, from: cloud, to: local, filter: "inbound/#", qos: 2}
`, upstreamURL)
}

// waitFlowing returns once every flow has delivered messages that were sent after the call.
func (flows traffic) waitFlowing() {
	flows[0].t.Helper()
	goals := make([]int64, len(flows))
	for i, f := range flows {
		goals[i] = f.acked.Load() + 2*window
	}
	defer flows.showOnFailure()
	for i, f := range flows {
		testenv.Eventually(f.t, f.topic+" to flow", func() bool { return f.to.due.Load() >= goals[i] })
	}
}

func (flows traffic) showOnFailure() {
	for _, f := range flows {
		if f.t.Failed() {
			f.t.Logf("%s: %s has %d acknowledged and %d received", now(), f.topic, f.acked.Load(), f.to.due.Load())
		}
	}
}

// finish stops the senders, and fails unless all that was acknowledged arrives.
func (flows traffic) finish() {
	flows[0].t.Helper()
	flows.waitFlowing()
	for _, f := range flows {
		f.finishing.Store(true)
	}
	for _, f := range flows {
		testenv.Eventually(f.t, "the rest of "+f.topic, func() bool { return f.finished.Load() && f.to.due.Load() >= f.acked.Load() })
		if repeats := f.to.repeats.Load(); f.exactlyOnce && repeats > 0 {
			f.t.Errorf("%s repeated %d messages at QoS 2", f.topic, repeats)
		}
		f.t.Logf("%s: %d acknowledged, %d repeated", f.topic, f.acked.Load(), f.to.repeats.Load())
	}
}
