package broker_test

import (
	"context"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

// The two peers here are scripted on Paho's codec, because the client libraries
// themselves may repeat a QoS 2 message when a connection breaks.

func TestQoS2IsExactlyOnceAcrossSIGKILL(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"interval", "always"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			node := rig.Start(t, "durability: {fsync_policy: "+policy+"}")
			rig.Connect(t, node.Address, rig.ClientOptions{ID: "receiver", Persistent: true}).Subscribe("numbers", 2).Close()
			ctx, cancel := context.WithCancel(t.Context())
			var peers sync.WaitGroup
			defer peers.Wait()
			defer cancel()
			from, to := &sender{}, &receiver{t: t, held: map[uint16]bool{}}
			peers.Go(func() { stayConnected(ctx, node.Address, "sender", from) })
			peers.Go(func() { stayConnected(ctx, node.Address, "receiver", to) })

			random := rand.New(rand.NewPCG(1, 2))
			for range 10 {
				goal := to.count.Load() + 10 + random.Int64N(40)
				testenv.Eventually(t, "more deliveries", func() bool { return to.count.Load() >= goal || t.Failed() })
				node.Kill()
				node.Start()
			}
			from.stop.Store(true)
			testenv.Eventually(t, "every exchange to complete", func() bool {
				return from.done.Load() && node.Status().Broker.Queued == 0
			})
			if got, want := to.count.Load(), from.count.Load(); got != want {
				t.Fatalf("received %d messages of %d", got, want)
			}
		})
	}
}

// peer keeps its state from one connection to the next. Write errors show at the next read.
type peer interface {
	resume(net.Conn)
	handle(net.Conn, packets.Packet)
}

func stayConnected(ctx context.Context, address, clientID string, p peer) {
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			continue
		}
		release := context.AfterFunc(ctx, func() { conn.Close() })
		send(conn, &packets.Connect{
			ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: clientID,
			Properties: &packets.Properties{SessionExpiryInterval: new(uint32(3600))},
		})
		for packet, err := packets.ReadPacket(conn); err == nil; packet, err = packets.ReadPacket(conn) {
			if packet.Type == packets.CONNACK {
				p.resume(conn)
			} else {
				p.handle(conn, packet.Content)
			}
		}
		release()
		conn.Close()
	}
}

func send(conn net.Conn, packet packets.Packet) { _, _ = packet.WriteTo(conn) }

// senderIDs is small, so that an ID wrongly remembered would at once swallow a message.
const senderIDs = 8

type exchange struct {
	number   int64
	received bool
}

// sender publishes 0, 1, 2 and so on, with senderIDs in flight.
type sender struct {
	open       []exchange
	count      atomic.Int64
	stop, done atomic.Bool
}

func (e exchange) id() uint16 { return uint16(e.number%senderIDs) + 1 }

func (e exchange) packet(duplicate bool) packets.Packet {
	if e.received {
		return &packets.Pubrel{PacketID: e.id()}
	}
	return &packets.Publish{Topic: "numbers", QoS: 2, PacketID: e.id(), Duplicate: duplicate, Payload: strconv.AppendInt(nil, e.number, 10)}
}

func (s *sender) resume(conn net.Conn) {
	for _, e := range s.open {
		send(conn, e.packet(true))
	}
	s.fill(conn)
}

func (s *sender) handle(conn net.Conn, packet packets.Packet) {
	switch ack := packet.(type) {
	case *packets.Pubrec:
		for i := range s.open {
			if e := &s.open[i]; e.id() == ack.PacketID {
				e.received = true
				send(conn, e.packet(false))
			}
		}
	case *packets.Pubcomp:
		s.open = s.open[1:]
		s.fill(conn)
	}
}

func (s *sender) fill(conn net.Conn) {
	for len(s.open) < senderIDs && !s.stop.Load() {
		e := exchange{number: s.count.Add(1) - 1}
		s.open = append(s.open, e)
		send(conn, e.packet(false))
	}
	s.done.Store(len(s.open) == 0)
}

// receiver takes a message when it first sees its packet ID, and wants each number once, in order.
type receiver struct {
	t     *testing.T
	held  map[uint16]bool
	count atomic.Int64
}

func (r *receiver) resume(net.Conn) {}

func (r *receiver) handle(conn net.Conn, packet packets.Packet) {
	switch p := packet.(type) {
	case *packets.Publish:
		if !r.held[p.PacketID] {
			r.held[p.PacketID] = true
			if want := strconv.FormatInt(r.count.Add(1)-1, 10); string(p.Payload) != want {
				r.t.Errorf("received %s, want %s", p.Payload, want)
			}
		}
		send(conn, &packets.Pubrec{PacketID: p.PacketID})
	case *packets.Pubrel:
		delete(r.held, p.PacketID)
		send(conn, &packets.Pubcomp{PacketID: p.PacketID})
	}
}
