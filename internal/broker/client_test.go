package broker

import (
	"bytes"
	"net"
	"strconv"
	"sync"
	"testing/synctest"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/mqtt"
)

// client is a scripted peer: it sends and acknowledges only what its test says.
type client struct {
	*rig
	socket  net.Conn
	decoder mqtt.Decoder
	frames  chan mqtt.Frame
	connack mqtt.Connack
	lastID  uint16

	mu   sync.Mutex
	deaf chan struct{}
}

type option func(*mqtt.Connect)

func v31(c *mqtt.Connect)  { c.Version = mqtt.V31 }
func v311(c *mqtt.Connect) { c.Version = mqtt.V311 }

// persistent resumes the session and keeps it for good.
func persistent(c *mqtt.Connect) { expiry(neverExpires)(c) }
func clean(c *mqtt.Connect)      { c.CleanStart = true }

func expiry(seconds uint32) option {
	return func(c *mqtt.Connect) { c.CleanStart, c.Properties.SessionExpirySeconds = false, &seconds }
}

func receiveMax(count uint16) option {
	return func(c *mqtt.Connect) { c.Properties.ReceiveMaximum = count }
}

func keepalive(seconds uint16) option {
	return func(c *mqtt.Connect) { c.KeepAliveSeconds = seconds }
}

func will(delaySeconds uint32) option {
	return func(c *mqtt.Connect) {
		c.Will = &mqtt.Will{Topic: "will", Payload: []byte("gone"), QoS: 1, DelaySeconds: delaySeconds}
	}
}

func retainWill(c *mqtt.Connect) { c.Will.Retain = true }

func user(name, password string) option {
	return func(c *mqtt.Connect) {
		c.HasUsername, c.HasPassword, c.Username, c.Password = true, true, name, []byte(password)
	}
}

func (r *rig) dial(address string) *client {
	ours, theirs := net.Pipe()
	r.start().Admit(theirs, &config.Listener{Address: address})
	r.sockets = append(r.sockets, ours)
	c := &client{rig: r, socket: ours, decoder: mqtt.Decoder{Version: mqtt.V5, FromServer: true, AllowInvalidUTF8: true}, frames: make(chan mqtt.Frame, 2048)}
	go c.receive()
	return c
}

func (c *client) receive() {
	defer close(c.frames)
	reader := mqtt.NewReader(c.socket, 0)
	for {
		frame, err := reader.ReadFrame()
		if err != nil {
			return
		}
		frame.Body = bytes.Clone(frame.Body)
		c.frames <- frame
		c.mu.Lock()
		deaf := c.deaf
		c.mu.Unlock()
		if deaf != nil {
			<-deaf
		}
	}
}

// stopReading leaves the socket unread until the returned function is called.
func (c *client) stopReading() (resume func()) {
	deaf := make(chan struct{})
	synctest.Wait()
	c.mu.Lock()
	c.deaf = deaf
	c.mu.Unlock()
	c.ping()
	return sync.OnceFunc(func() { close(deaf) })
}

const loopback = "127.0.0.1:1883"

func connectPacket(id string, options ...option) *mqtt.Connect {
	packet := &mqtt.Connect{Version: mqtt.V5, ClientID: id, CleanStart: true}
	for _, apply := range options {
		apply(packet)
	}
	return packet
}

func (c *client) hello(id string, options ...option) mqtt.Reason {
	c.Helper()
	packet := connectPacket(id, options...)
	c.decoder.Version = packet.Version
	c.send(packet.Append(nil))
	var err error
	c.connack, err = c.decoder.Connack(c.next(mqtt.CONNACK))
	c.must(err)
	return c.connack.Reason
}

func (r *rig) connect(id string, options ...option) *client {
	r.Helper()
	c := r.dial(loopback)
	equal(r, "CONNACK", c.hello(id, options...), mqtt.Success)
	return c
}

func (r *rig) expectRefusal(want mqtt.Reason, id string, options ...option) {
	r.Helper()
	c := r.dial(loopback)
	equal(r, "CONNACK", c.hello(id, options...), want)
	c.expectClosed()
}

func (c *client) expectSession(present bool) *client {
	c.Helper()
	equal(c.rig, "Session Present", c.connack.SessionPresent, present)
	return c
}

func (c *client) send(packet []byte) {
	c.Helper()
	_, err := c.socket.Write(packet)
	c.must(err)
}

func (c *client) next(want mqtt.Type) mqtt.Frame {
	c.Helper()
	select {
	case frame, open := <-c.frames:
		if !open {
			c.Fatalf("the connection closed, want %v", want)
		}
		equal(c.rig, "the next packet", frame.Type, want)
		return frame
	case <-time.After(200 * time.Millisecond):
		c.Fatalf("nothing came, want %v", want)
		return mqtt.Frame{}
	}
}

func (c *client) expectNothing() {
	c.Helper()
	c.wait(20 * time.Millisecond)
	select {
	case frame, open := <-c.frames:
		c.Fatalf("got %v %q (connection open: %v), want nothing", frame.Type, frame.Body, open)
	default:
	}
}

func (c *client) expectClosed() {
	c.Helper()
	select {
	case frame, open := <-c.frames:
		if open {
			c.Fatalf("got %v, want the connection closed", frame.Type)
		}
	case <-time.After(200 * time.Millisecond):
		c.Fatal("the connection is still open")
	}
}

// expectDisconnect wants the reason on MQTT 5, and a bare close before it.
func (c *client) expectDisconnect(want mqtt.Reason) {
	c.Helper()
	if c.decoder.Version == mqtt.V5 {
		packet, err := c.decoder.Disconnect(c.next(mqtt.DISCONNECT))
		c.must(err)
		equal(c.rig, "DISCONNECT", packet.Reason, want)
	}
	c.expectClosed()
}

func (c *client) ping() {
	c.Helper()
	c.send(mqtt.AppendPing(nil, mqtt.PINGREQ))
	c.next(mqtt.PINGRESP)
}

func (c *client) disconnect() { c.Helper(); c.disconnectWith(mqtt.Disconnect{}) }

func (c *client) disconnectWith(packet mqtt.Disconnect) {
	c.Helper()
	c.send(packet.Append(nil, c.decoder.Version))
	c.expectClosed()
}

func (c *client) drop() {
	c.socket.Close()
	synctest.Wait()
}

func (c *client) newID() uint16 {
	c.lastID = c.lastID%packetIDs + 1
	return c.lastID
}

func (c *client) subscribe(filter string, qos byte) *client {
	c.Helper()
	equal(c.rig, "SUBACK", c.subscribeWith(0, mqtt.Subscription{Filter: filter, QoS: qos})[0], mqtt.Reason(qos))
	return c
}

func (c *client) subscribeWith(id uint32, subscriptions ...mqtt.Subscription) []mqtt.Reason {
	c.Helper()
	packet := mqtt.Subscribe{PacketID: c.newID(), Subscriptions: subscriptions, Properties: mqtt.Properties{SubscriptionID: id}}
	c.send(packet.Append(nil, c.decoder.Version))
	return c.suback(mqtt.SUBACK)
}

func (c *client) unsubscribe(filters ...string) []mqtt.Reason {
	c.Helper()
	packet := mqtt.Unsubscribe{PacketID: c.newID(), Filters: filters}
	c.send(packet.Append(nil, c.decoder.Version))
	return c.suback(mqtt.UNSUBACK)
}

func (c *client) suback(kind mqtt.Type) []mqtt.Reason {
	c.Helper()
	suback, err := c.decoder.Suback(c.next(kind))
	c.must(err)
	equal(c.rig, "packet ID", suback.PacketID, c.lastID)
	return suback.Reasons
}

func message(topic, payload string, qos byte) mqtt.Publish {
	return mqtt.Publish{Topic: topic, Payload: []byte(payload), QoS: qos}
}

func retained(topic, payload string, qos byte) mqtt.Publish {
	return mqtt.Publish{Topic: topic, Payload: []byte(payload), QoS: qos, Retain: true}
}

// write sends a PUBLISH and waits for nothing.
func (c *client) write(p mqtt.Publish) (packetID uint16) {
	c.Helper()
	if p.QoS > 0 && p.PacketID == 0 {
		p.PacketID = c.newID()
	}
	c.send(p.Append(nil, c.decoder.Version))
	return p.PacketID
}

// try goes through a publish's whole exchange, and returns the broker's answer.
func (c *client) try(p mqtt.Publish) mqtt.Reason {
	c.Helper()
	id := c.write(p)
	switch p.QoS {
	case 0:
		synctest.Wait()
		return mqtt.Success
	case 1:
		return c.expectAck(mqtt.PUBACK, id)
	}
	reason := c.expectAck(mqtt.PUBREC, id)
	if !reason.Failed() {
		c.ack(mqtt.PUBREL, id)
		c.expectAck(mqtt.PUBCOMP, id)
	}
	return reason
}

func (c *client) publish(messages ...mqtt.Publish) *client {
	c.Helper()
	for _, p := range messages {
		if reason := c.try(p); reason.Failed() {
			c.Fatalf("%q was refused: %v", p.Payload, reason)
		}
	}
	return c
}

// count publishes the numbers from first to last on the topic t, at QoS 1.
func (c *client) count(first, last int) *client {
	c.Helper()
	for n := first; n <= last; n++ {
		c.publish(message("t", strconv.Itoa(n), 1))
	}
	return c
}

func (c *client) ack(kind mqtt.Type, id uint16) {
	c.Helper()
	c.send(mqtt.Ack{Type: kind, PacketID: id}.Append(nil, c.decoder.Version))
}

func (c *client) expectAck(kind mqtt.Type, id uint16) mqtt.Reason {
	c.Helper()
	ack, err := c.decoder.Ack(c.next(kind))
	c.must(err)
	equal(c.rig, "packet ID", ack.PacketID, id)
	return ack.Reason
}

// peek returns the next message without acknowledging it.
func (c *client) peek(payload string) mqtt.Publish {
	c.Helper()
	var p mqtt.Publish
	c.must(c.decoder.Publish(c.next(mqtt.PUBLISH), &p))
	equal(c.rig, "the payload", string(p.Payload), payload)
	return p
}

// take returns the next message and completes its exchange.
func (c *client) take(payload string) mqtt.Publish {
	c.Helper()
	p := c.peek(payload)
	c.finish(p)
	return p
}

func (c *client) finish(p mqtt.Publish) {
	c.Helper()
	switch p.QoS {
	case 1:
		c.ack(mqtt.PUBACK, p.PacketID)
	case 2:
		c.ack(mqtt.PUBREC, p.PacketID)
		c.expectAck(mqtt.PUBREL, p.PacketID)
		c.ack(mqtt.PUBCOMP, p.PacketID)
	}
}

// expectOnly takes exactly these messages, in order.
func (c *client) expectOnly(payloads ...string) {
	c.Helper()
	for _, payload := range payloads {
		c.take(payload)
	}
	c.expectNothing()
}
