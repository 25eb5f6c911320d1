package link

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho/log"
	"github.com/eclipse/paho.golang/paho/session"

	"holdfast/internal/mqtt"
)

// pahoPipe is the connection as Paho sees it. What Paho writes joins the
// writer's queue as whole packets. It reads only the CONNACK, checked and
// re-encoded: its parser accepts malformed packets, allocates whatever a header
// claims and keeps one Subscription Identifier. Later answers reach it through pahoSession.
type pahoPipe struct {
	net.Conn
	link *Conn

	connack     []byte
	connackRead bool

	writing  sync.Mutex // Paho holds it, as a sync.Locker, around the pieces of a packet
	packet   []byte
	writeErr error

	close  sync.Once
	closed chan struct{}
}

func (p *pahoPipe) Read(b []byte) (int, error) {
	if !p.connackRead {
		p.connackRead = true
		connack, err := p.link.readConnack()
		if err != nil {
			return 0, err
		}
		p.connack = connack.Append(nil, mqtt.V5)
	}
	if len(p.connack) > 0 {
		count := copy(b, p.connack)
		p.connack = p.connack[count:]
		return count, nil
	}
	select {
	case <-p.closed:
	case <-p.link.ctx.Done():
	}
	return 0, io.EOF
}

func (p *pahoPipe) Lock() { p.writing.Lock() }

func (p *pahoPipe) Write(piece []byte) (int, error) {
	p.packet = append(p.packet, piece...)
	return len(piece), nil
}

func (p *pahoPipe) Unlock() {
	defer p.writing.Unlock()
	last := mqtt.Type(p.packet[0]>>4) == mqtt.DISCONNECT
	if err := p.link.enqueue(p.packet, last); last {
		p.writeErr = err // any other packet's caller learns of it when the connection ends
	}
	p.packet = p.packet[:0]
}

// err returns why the DISCONNECT could not be queued.
func (p *pahoPipe) err() error {
	p.writing.Lock()
	defer p.writing.Unlock()
	return p.writeErr
}

// Close stops Paho and leaves the socket open, so that queued acknowledgements still go out.
func (p *pahoPipe) Close() error {
	p.close.Do(func() { close(p.closed) })
	return nil
}

// pahoSession gives Paho's requests their packet IDs, from the table that our
// publishes use too. It keeps nothing between connections: the log and the ledger do.
type pahoSession struct{ conn *Conn }

var errNotPahos = errors.New("messages do not pass through Paho")

func (s pahoSession) AddToSession(_ context.Context, request session.Packet) (<-chan packets.ControlPacket, error) {
	expects := mqtt.SUBACK
	if request.Type() == packets.UNSUBSCRIBE {
		expects = mqtt.UNSUBACK
	}
	reply := make(chan packets.ControlPacket, 1)
	id, err := s.conn.reservePacketID(exchange{expects: expects, onAnswer: func(got *answer) {
		if got != nil {
			reply <- pahoReply(expects, got.reason)
		}
		close(reply)
	}})
	if err != nil {
		return nil, err
	}
	request.SetIdentifier(id)
	return reply, nil
}

func pahoReply(t mqtt.Type, reason mqtt.Reason) packets.ControlPacket {
	reply := packets.NewControlPacket(byte(t))
	switch content := reply.Content.(type) {
	case *packets.Suback:
		content.Reasons = []byte{byte(reason)}
	case *packets.Unsuback:
		content.Reasons = []byte{byte(reason)}
	}
	return *reply
}

// PacketNotSent leaves the ID taken until the connection ends, which is safe.
func (pahoSession) PacketNotSent(uint16, <-chan packets.ControlPacket) {}

func (pahoSession) PacketReceived(*packets.ControlPacket, chan<- *packets.Publish) error {
	return errNotPahos
}

func (pahoSession) Ack(*packets.Publish) error                                         { return errNotPahos }
func (pahoSession) ConAckReceived(io.Writer, *packets.Connect, *packets.Connack) error { return nil }
func (pahoSession) ConnectionLost(*packets.Disconnect) error                           { return nil }
func (pahoSession) Close() error                                                       { return nil }
func (pahoSession) SetErrorLogger(log.Logger)                                          {}
func (pahoSession) SetDebugLogger(log.Logger)                                          {}

// pahoPinger replaces Paho's own, which gives up on a late PINGRESP even while
// messages are arriving. The socket tells it of traffic.
type pahoPinger struct{ conn *Conn }

func (p pahoPinger) Run(ctx context.Context, _ net.Conn, _ uint16) error {
	p.conn.keepAlive(ctx)
	return nil
}

func (pahoPinger) PacketSent()         {}
func (pahoPinger) PacketReceived()     {}
func (pahoPinger) PingResp()           {}
func (pahoPinger) SetDebug(log.Logger) {}
