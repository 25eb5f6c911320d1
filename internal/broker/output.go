package broker

import (
	"net"
	"sync"
	"syscall"

	"holdfast/durability"
	"holdfast/internal/api/memory"
	"holdfast/internal/mqtt"
	"holdfast/internal/mqtt/rawsock"
)

const (
	// chunkBytes is how much is encoded ahead of a write.
	chunkBytes = 256 << 10
	// pieceBytes is the most in one write. It fits a chunk with its headers.
	pieceBytes = chunkBytes + 64<<10
	// largePayloadBytes is the size from which a payload is written from where it lies.
	largePayloadBytes = 32 << 10
	smallOutputBytes  = 4 << 10
	maxReplyBytes     = 1 << 20
	// maxDirectBytes is how much QoS 0 may be encoded while a write is under way.
	maxDirectBytes = 2 << 20
)

// replyWait is what a reply waits for.
type replyWait byte

const (
	atOnce      replyWait = iota
	afterCommit           // its batch is written, or synced under fsync_policy always
	afterAll              // so is everything logged so far: a repeated request logs nothing, but the first may not be safe yet
	afterSync             // everything logged so far is synced
)

// output is the packets for one write, and how far the log must have come before it.
type output struct {
	broker       *Broker
	bytes        []byte
	chargedBytes int // the capacity of bytes, once a packet is in it
	large        []largePayload
	largeBytes   int
	replyBytes   int
	sent         int // the part of bytes that a direct write has taken

	committed, synced durability.Position
}

// largePayload belongs at an offset in output.bytes.
type largePayload struct {
	offset  int
	payload []byte
}

// Two pools, or the buffers that subscribers have grown would end up holding one acknowledgement each.
var smallOutputs, bulkOutputs sync.Pool

func outputPool(bytes int) *sync.Pool {
	if bytes <= smallOutputBytes {
		return &smallOutputs
	}
	return &bulkOutputs
}

func (b *Broker) newOutput(likelyBytes int) *output {
	out, _ := outputPool(min(likelyBytes, b.roundBytes())).Get().(*output)
	if out == nil {
		out = new(output)
	}
	out.broker = b
	return out
}

// appendPublish takes p's payload apart from p, so that p can stay on the stack.
func (o *output) appendPublish(p *mqtt.Publish, payload []byte, version mqtt.Version) {
	if len(payload) < largePayloadBytes {
		o.extend(p.Append(o.bytes, version))
		return
	}
	o.extend(p.AppendHeader(o.bytes, version))
	o.broker.reservations.pin(payload)
	o.large = append(o.large, largePayload{len(o.bytes), payload})
	o.largeBytes += len(payload)
}

func (o *output) size() int {
	if o == nil {
		return 0
	}
	return len(o.bytes) + o.largeBytes
}

func (o *output) memoryBytes() int64 {
	if o == nil {
		return 0
	}
	return int64(o.chargedBytes + o.largeBytes)
}

// roundBytes is how much a writer may encode at a time. A larger message needs a reservation.
func (b *Broker) roundBytes() int {
	if b.memory.Of(memory.Output) < b.memory.Limit()/8 {
		return chunkBytes
	}
	return smallOutputBytes
}

// extend takes the output's bytes with more in them.
func (o *output) extend(bytes []byte) {
	if o.bytes = bytes; cap(bytes) != o.chargedBytes {
		o.broker.memory.Add(memory.Output, int64(cap(bytes)-o.chargedBytes))
		o.chargedBytes = cap(bytes)
	}
}

func (o *output) release() {
	for _, large := range o.large {
		o.broker.reservations.unpin(large.payload)
	}
	o.broker.memory.Add(memory.Output, -int64(o.chargedBytes))
	o.broker.reservations.freed()
	if cap(o.bytes) <= 2*maxDirectBytes {
		*o = output{bytes: o.bytes[:0]}
		outputPool(cap(o.bytes)).Put(o)
	}
}

// writeTo calls progress before each piece, so that a slow reader can be told from one that has stopped.
func (o *output) writeTo(socket net.Conn, progress func()) error {
	if len(o.large) == 0 && len(o.bytes) <= pieceBytes {
		progress()
		_, err := socket.Write(o.bytes[o.sent:])
		return err
	}
	parts, start := make(net.Buffers, 0, 2*len(o.large)+1), o.sent
	for _, large := range o.large {
		parts = append(parts, o.bytes[start:large.offset], large.payload)
		start = large.offset
	}
	if start < len(o.bytes) {
		parts = append(parts, o.bytes[start:])
	}
	for len(parts) > 0 {
		var piece net.Buffers
		piece, parts = cutPiece(parts)
		progress()
		if _, err := piece.WriteTo(socket); err != nil {
			return err
		}
	}
	return nil
}

// cutPiece splits off the first pieceBytes.
func cutPiece(parts net.Buffers) (piece, rest net.Buffers) {
	room := pieceBytes
	for i, part := range parts {
		if len(part) > room {
			parts[i] = part[room:]
			return append(parts[:i:i], part[:room]), parts[i:]
		}
		room -= len(part)
	}
	return parts, nil
}

// directWriter writes to a TCP socket without ever waiting.
type directWriter struct {
	socket  syscall.RawConn
	attempt func(fd uintptr) bool
	pending []byte
	written int
}

func newDirectWriter(socket net.Conn) *directWriter {
	tcp, ok := socket.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	w := &directWriter{socket: raw}
	w.attempt = func(fd uintptr) bool {
		w.written, _ = rawsock.Write(fd, w.pending)
		return true
	}
	return w
}

// write offers at most pieceBytes, as nothing can interrupt it, and returns how much the socket took.
// Errors are left for the ordinary write of the rest to find.
func (w *directWriter) write(b []byte) int {
	w.pending, w.written = b[:min(len(b), pieceBytes)], 0
	_ = w.socket.Write(w.attempt)
	w.pending = nil
	return max(w.written, 0)
}
