package broker

import (
	"sync"

	"holdfast/internal/broker/access"
	"holdfast/internal/mqtt"
)

// lookahead is the packets of a read, decoded, checked and matched before the lock is taken.
type lookahead struct {
	packets []packet
	acks    []mqtt.ShortAck
	// err is why the packet after these could not be decoded.
	err error
	// full is set if more packets may wait than it had room for.
	full bool
	size *lookaheadSize
}

// packet is any but a short acknowledgement. It follows so many of those.
type packet struct {
	frame      mqtt.Frame
	acksBefore int
	// These are set for a PUBLISH that isDecodedAhead.
	publish  mqtt.Publish
	foreseen foresight
}

func (p *packet) isDecodedAhead() bool {
	return p.frame.Type == mqtt.PUBLISH && p.frame.Size <= mqtt.MaxReusedBytes
}

// foresight is what was found out about a topic without the lock. Each
// part says what it rests on, and is used only if that has not changed since.
type foresight struct {
	// allowedBy is the zero value unless the client may publish on the topic.
	allowedBy rules
	// match, unless nil, may be read while the index is at this generation.
	match      *match
	generation uint64
}

// rules decide where a client may publish.
type rules struct {
	settings    *settings
	permissions *access.Permissions
}

// rules needs the lock.
func (c *conn) rules() rules { return rules{c.broker.settings, c.session.permissions} }

type lookaheadSize struct {
	packets, acks int
	pool          sync.Pool
}

// A bulk lookahead takes about the memory of a pooled read buffer, and is charged as one.
var (
	smallLookahead = lookaheadSize{packets: 16, acks: 128}
	bulkLookahead  = lookaheadSize{packets: 256, acks: 2048}
)

// lookAhead takes packets from the read buffer. It runs without the lock, and endLookahead must follow.
func (r *reader) lookAhead() *lookahead {
	size := &smallLookahead
	if r.packets.Buffered() > 4*size.acks && r.input.TakeBuffer() {
		size = &bulkLookahead
	}
	a, _ := size.pool.Get().(*lookahead)
	if a == nil {
		a = &lookahead{size: size}
	}
	for {
		a.acks = r.packets.AppendShortAcks(a.acks, size.acks)
		if len(a.acks) == size.acks || len(a.packets) == size.packets {
			a.full = r.packets.Buffered() > 0
			break
		}
		a.packets = append(a.packets, packet{})
		p := &a.packets[len(a.packets)-1]
		ok := r.packets.NextInto(&p.frame)
		if p.acksBefore = len(a.acks); ok && p.isDecodedAhead() {
			a.err = r.decodeAhead(a.packets)
		}
		if !ok || a.err != nil {
			*p, a.packets = packet{}, a.packets[:len(a.packets)-1]
			break
		}
	}
	return a
}

// decodeAhead is for the last of the packets.
func (r *reader) decodeAhead(packets []packet) error {
	last := len(packets) - 1
	p := &packets[last]
	if err := r.decoder.Publish(p.frame, &p.publish); err != nil {
		return err
	}
	switch topic := p.publish.Topic; {
	case topic == "": // an alias, which is resolved under the lock
	case last > 0 && topic == packets[last-1].publish.Topic:
		p.foreseen = packets[last-1].foreseen
	case !r.rules.settings.tooDeep(topic) && mayPublish(r.rules.permissions, topic):
		p.foreseen.allowedBy = r.rules
		p.foreseen.match, p.foreseen.generation = r.conn.broker.index.matchAhead(topic)
	}
	return nil
}

func (r *reader) endLookahead(a *lookahead) {
	if a.size == &bulkLookahead {
		r.input.ReturnBuffer()
	}
	clear(a.packets)
	*a = lookahead{packets: a.packets[:0], acks: a.acks[:0], size: a.size}
	a.size.pool.Put(a)
}
