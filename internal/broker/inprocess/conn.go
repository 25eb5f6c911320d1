// Package inprocess is the MQTT 5 client through which an embedding program
// publishes and subscribes. As a client it gets the same routes, limits and
// guarantees as any other, on whichever member of a cluster it runs.
package inprocess

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/router"
)

// idPrefix keeps the program's client IDs apart from those of devices.
const idPrefix = "embedded/"

var errClosed = errors.New("the broker closed the connection")

// Admit hands the broker's end of a connection over. It does not block.
type Admit func(net.Conn)

// packet is what the broker sent. It owns its memory.
type packet struct {
	kind     mqtt.Type
	packetID uint16
	message  router.Message
	refusal  error
}

// conn is one connection, for one goroutine at a time.
type conn struct {
	pipe net.Conn
	// packets is closed when the connection has ended, after err is set.
	packets chan packet
	err     error
}

// dial returns once the broker has accepted the client.
func dial(ctx context.Context, admit Admit, connect mqtt.Connect) (*conn, error) {
	ours, theirs := net.Pipe()
	admit(theirs)
	c := &conn{pipe: ours, packets: make(chan packet, inFlight)}
	go c.readLoop()
	connect.Version, connect.ClientID = mqtt.V5, idPrefix+connect.ClientID
	if _, err := c.ask(ctx, connect.Append(nil)); err != nil {
		c.close()
		return nil, fmt.Errorf("connect to the broker: %w", err)
	}
	return c, nil
}

// ask sends a packet and returns the broker's next. If ctx ends first, so does the connection.
func (c *conn) ask(ctx context.Context, request []byte) (packet, error) {
	defer context.AfterFunc(ctx, func() { _ = c.pipe.Close() })()
	_, _ = c.pipe.Write(request) // if this fails, the reader has the reason
	return c.next(ctx)
}

func (c *conn) next(ctx context.Context) (packet, error) {
	select {
	case p, open := <-c.packets:
		if !open {
			return p, cmp.Or(context.Cause(ctx), c.err)
		}
		return p, p.refusal
	case <-ctx.Done():
		return packet{}, context.Cause(ctx)
	}
}

func (c *conn) readLoop() {
	defer close(c.packets)
	defer c.pipe.Close()
	reader := mqtt.NewReader(c.pipe, 0)
	defer reader.Release()
	for {
		frame, err := reader.ReadFrame()
		if err != nil {
			c.err = errClosed
			return
		}
		p, err := decode(frame)
		if err != nil {
			c.err = err
			return
		}
		c.packets <- p
	}
}

// decode gives an error for DISCONNECT too.
func decode(frame mqtt.Frame) (packet, error) {
	decoder, p := mqtt.Decoder{Version: mqtt.V5, FromServer: true, AllowInvalidUTF8: true}, packet{kind: frame.Type}
	switch frame.Type {
	case mqtt.PUBLISH:
		var publish mqtt.Publish
		err := decoder.Publish(frame, &publish)
		shared := publish.Message(time.Now().UnixMilli())
		p.packetID, p.message = publish.PacketID, shared.Clone()
		return p, err
	case mqtt.CONNACK:
		connack, err := decoder.Connack(frame)
		p.refusal = refusal(connack.Reason, connack.Properties.ReasonString)
		return p, err
	case mqtt.SUBACK:
		suback, err := decoder.Suback(frame)
		if err == nil {
			p.refusal = refusal(suback.Reasons[0], suback.Properties.ReasonString)
		}
		return p, err
	case mqtt.DISCONNECT:
		disconnect, _ := decoder.Disconnect(frame)
		return p, cmp.Or(refusal(disconnect.Reason, disconnect.Properties.ReasonString), errClosed)
	}
	ack, err := decoder.Ack(frame)
	p.refusal = refusal(ack.Reason, ack.ReasonString)
	return p, err
}

func refusal(reason mqtt.Reason, detail string) error {
	switch {
	case !reason.Failed():
		return nil
	case detail == "":
		return errors.New(reason.String())
	}
	return fmt.Errorf("%s: %s", reason, detail)
}

// ended is for a connection that expects no packet.
func (c *conn) ended() bool {
	select {
	case <-c.packets:
		return true
	default:
		return false
	}
}

func (c *conn) close() {
	_ = c.pipe.Close()
	for range c.packets { //nolint:revive // the reader ends once it can hand over no more
	}
}
