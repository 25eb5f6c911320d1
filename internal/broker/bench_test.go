package broker

import (
	"context"
	"fmt"
	"net"
	"testing"

	"holdfast/durability"
	"holdfast/internal/config"
	"holdfast/internal/mqtt"
)

// BenchmarkRelay moves 256-byte messages from a publisher to a persistent
// subscriber over loopback. Its figures are per message, and include both clients.
func BenchmarkRelay(b *testing.B) {
	for _, run := range []struct{ qos, otherFilters int }{{0, 0}, {1, 0}, {1, 100_000}} {
		b.Run(fmt.Sprintf("qos=%d/other_filters=%d", run.qos, run.otherFilters), func(b *testing.B) {
			address := serveOnLoopback(b)
			subscriber, publisher := dialPeer(b, address, "s", persistent), dialPeer(b, address, "p")
			subscribe := mqtt.Subscribe{PacketID: 1, Subscriptions: []mqtt.Subscription{{Filter: "t/#", QoS: 1}}}
			for n := range run.otherFilters {
				subscribe.Subscriptions = append(subscribe.Subscriptions, mqtt.Subscription{Filter: fmt.Sprintf("other/%d/+", n)})
			}
			subscriber.write(subscribe.Append(nil, mqtt.V5))
			subscriber.read(1)

			const burst = 200
			var packets []byte
			for n := range burst {
				p := mqtt.Publish{Topic: "t/1", Payload: make([]byte, 256), QoS: byte(run.qos), PacketID: uint16(n + 1)}
				packets = p.Append(packets, mqtt.V5)
			}
			b.ReportAllocs()
			b.ResetTimer()
			for sent := 0; sent < b.N; sent += burst {
				publisher.write(packets)
				subscriber.read(burst)
				publisher.read(burst * run.qos)
			}
			b.StopTimer()
		})
	}
}

func serveOnLoopback(b *testing.B) (address string) {
	log, err := durability.Open(durability.Options{Dir: b.TempDir()})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { log.Close() })
	broker, err := New(Options{Log: log, Config: config.Default().Broker})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = broker.Shutdown(context.Background()) })
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { l.Close() })
	go func() {
		for socket, err := l.Accept(); err == nil; socket, err = l.Accept() {
			broker.Admit(socket, &config.Listener{Address: l.Addr().String()})
		}
	}()
	return l.Addr().String()
}

type peer struct {
	b      *testing.B
	socket net.Conn
	reader *mqtt.Reader
	acks   []byte
}

func dialPeer(b *testing.B, address, id string, options ...option) *peer {
	socket, err := net.Dial("tcp", address)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { socket.Close() })
	p := &peer{b: b, socket: socket, reader: mqtt.NewReader(socket, 0)}
	p.write(connectPacket(id, options...).Append(nil))
	p.read(1)
	return p
}

func (p *peer) write(packets []byte) {
	if _, err := p.socket.Write(packets); err != nil {
		p.b.Fatal(err)
	}
}

// read takes so many packets, and then acknowledges the messages among them.
func (p *peer) read(count int) {
	p.acks = p.acks[:0]
	for range count {
		frame, err := p.reader.ReadFrame()
		var m mqtt.Publish
		if err == nil && frame.Type == mqtt.PUBLISH {
			err = mqtt.Decoder{Version: mqtt.V5}.Publish(frame, &m)
		}
		if err != nil {
			p.b.Fatal(err)
		}
		if m.QoS == 1 {
			p.acks = mqtt.Ack{Type: mqtt.PUBACK, PacketID: m.PacketID}.Append(p.acks, mqtt.V5)
		}
	}
	if len(p.acks) > 0 {
		p.write(p.acks)
	}
}
