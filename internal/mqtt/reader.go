package mqtt

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"holdfast/internal/mqtt/rawsock"
)

const (
	// PooledBufferBytes is the size of the buffer that a Reader borrows while its peer is busy.
	PooledBufferBytes = 64 << 10
	idleBufferBytes   = 512
	// MaxReusedBytes is the largest frame whose memory may be used again. A larger one has a buffer that never is.
	MaxReusedBytes = 256 << 10
	// sizeClassBytes is the step between the sizes of the buffers in frameBuffers.
	sizeClassBytes = 8 << 10
)

var readBuffers = sync.Pool{New: func() any { return new([PooledBufferBytes]byte) }}

// frameBuffers are for single frames that outgrow a pooled buffer.
var frameBuffers [MaxReusedBytes/sizeClassBytes + 1]sync.Pool

// Budget rations a Reader's memory, beyond the few hundred bytes that it always has.
type Budget interface {
	// TakeBuffer reports whether the Reader may borrow a pooled buffer, until ReturnBuffer. It never waits.
	TakeBuffer() bool
	ReturnBuffer()
	// Reserve may wait. It comes before the Reader grows a buffer for one frame, of which only the header is set.
	Reserve(Frame) error
	// Arrived says how much of that frame there is, before and after each read.
	Arrived(bytes int)
}

// Reader cuts a stream into frames, a whole read's worth at a time:
//
//	for reader.Fill() == nil {
//		for frame, ok := reader.Next(); ok; frame, ok = reader.Next() { ... }
//	}
//
// Frames stay valid until the next Fill. The buffer grows with the bytes
// received, never with the length that a header claims, and goes back to a pool
// while the peer is quiet.
type Reader struct {
	source         io.Reader
	maxPacketBytes int
	lenient        bool // see IgnoreStrayFlags

	buffer     []byte // buffer[start:end] is unread
	start, end int
	pooled     *[PooledBufferBytes]byte // backs buffer, unless that is small or has outgrown it
	reused     *[]byte                  // backs buffer if that is from frameBuffers
	large      bool                     // the last frame to need a buffer had one of those
	err        error
	budget     Budget // may be nil

	// A plain TCP connection is read through socket, which can wait without a buffer.
	socket     syscall.RawConn
	readSocket func(fd uintptr) bool
	// small is the buffer of a peer that sends little, so that thousands of
	// those do not hold a pooled buffer each.
	small []byte
	busy  bool // the last read brought at least as much as small holds
	keep  bool // see KeepBuffer
}

// NewReader reads packets of up to maxPacketBytes; 0 means MQTT's own limit.
func NewReader(source io.Reader, maxPacketBytes int) *Reader {
	r := &Reader{source: source}
	r.SetMaxPacketBytes(maxPacketBytes)
	if tcp, ok := source.(*net.TCPConn); ok {
		if socket, err := tcp.SyscallConn(); err == nil {
			r.socket, r.readSocket = socket, r.tryRead
		}
	}
	return r
}

// SetMaxPacketBytes changes the limit for the frames not yet returned.
func (r *Reader) SetMaxPacketBytes(limit int) {
	if limit <= 0 {
		limit = MaxPacketBytes
	}
	r.maxPacketBytes = limit
}

// SetBudget comes before the first Fill.
func (r *Reader) SetBudget(budget Budget) { r.budget = budget }

// KeepBuffer makes a source other than a TCP connection wait on a full-sized
// buffer, which saves a read per batch where connections are few.
func (r *Reader) KeepBuffer() { r.keep = true }

// IgnoreStrayFlags drops the reserved bits that some brokers set in a fixed header, such as the 0x92 of a SUBACK.
func (r *Reader) IgnoreStrayFlags() { r.lenient = true }

// Fill blocks until Next has a frame. It returns the source's error, or an
// *Error for a bad or oversized header, once the frames before it are taken.
// After a timeout it can be called again.
func (r *Reader) Fill() error {
	for {
		var frame Frame
		ok, err := frame.cut(r.buffer[r.start:r.end], r.maxPacketBytes, r.lenient)
		if ok || err != nil {
			return err
		}
		if err, r.err = r.err, nil; err != nil {
			if errors.Is(err, io.EOF) && r.start < r.end {
				return io.ErrUnexpectedEOF
			}
			return err
		}
		if err := r.makeRoom(frame); err != nil {
			return err
		}
		r.read()
		if r.budget != nil && r.hasOwnBuffer() {
			r.budget.Arrived(r.end)
		}
	}
}

// Next returns the next whole frame in the buffer. It never blocks.
func (r *Reader) Next() (frame Frame, ok bool) {
	ok = r.NextInto(&frame)
	return frame, ok
}

// NextInto is Next into a zero Frame, for a caller that keeps it.
func (r *Reader) NextInto(frame *Frame) bool {
	ok, _ := frame.cut(r.buffer[r.start:r.end], r.maxPacketBytes, r.lenient) // Fill reports the error
	if ok {
		r.start += frame.Size
	}
	return ok
}

// ShortAck is a PUBACK, PUBREC or PUBCOMP of ShortAckBytes, which has nothing but its packet ID.
type ShortAck struct {
	Type     Type
	PacketID uint16
}

// ShortAckBytes is the size of a ShortAck on the wire.
const ShortAckBytes = 4

// AppendShortAcks takes those that come next in the buffer, until acks has so many.
// They are most of what a subscriber sends, and need neither Next nor a Decoder.
func (r *Reader) AppendShortAcks(acks []ShortAck, most int) []ShortAck {
	rest := r.buffer[r.start:r.end]
	for ; len(acks) < most && len(rest) >= ShortAckBytes && r.maxPacketBytes >= ShortAckBytes; rest = rest[ShortAckBytes:] {
		ack := ShortAck{Type: Type(rest[0] >> 4), PacketID: uint16(rest[2])<<8 | uint16(rest[3])}
		if ack.Type != PUBACK && ack.Type != PUBREC && ack.Type != PUBCOMP || rest[0]&0x0F != 0 || rest[1] != 2 || ack.PacketID == 0 {
			break
		}
		acks = append(acks, ack)
	}
	r.start = r.end - len(rest)
	return acks
}

// Buffered returns the bytes received and not yet taken. After a timeout, its
// growth tells a large packet on a slow link from silence.
func (r *Reader) Buffered() int { return r.end - r.start }

// ReadFrame is Fill and then Next, for a caller that takes one frame at a time.
func (r *Reader) ReadFrame() (Frame, error) {
	if err := r.Fill(); err != nil {
		return Frame{}, err
	}
	frame, _ := r.Next()
	return frame, nil
}

// Release gives the buffer back, with whatever is unread, when the connection has ended.
func (r *Reader) Release() {
	r.start, r.end = 0, 0
	r.moveTo(nil, nil)
}

// Trim lets go of a buffer that was grown for a frame which has been taken. That frame is then no longer valid.
func (r *Reader) Trim() {
	if r.hasOwnBuffer() && r.start == r.end {
		r.large = r.reused != nil
		r.busy = r.busy && !r.large // a header is enough to choose the next buffer by
		r.useSmall()
	}
}

// hasOwnBuffer reports whether the buffer was made for the one frame at its start.
func (r *Reader) hasOwnBuffer() bool { return r.pooled == nil && len(r.buffer) > idleBufferBytes }

// makeRoom chooses the buffer for more of a partial frame, whose Size is 0 if that is not known yet.
func (r *Reader) makeRoom(frame Frame) error {
	switch unread := r.end - r.start; {
	case unread > 0 && r.hasOwnBuffer():
		if r.end == len(r.buffer) {
			r.grow(frame.Size)
		}
	case unread < PooledBufferBytes && (r.busy || r.keep || unread >= idleBufferBytes) && !r.repeatsLarge(frame) && r.usePooled():
		r.large = false
	case unread < idleBufferBytes:
		r.useSmall()
	case r.budget == nil:
		r.grow(frame.Size)
	default:
		if err := r.budget.Reserve(frame); err != nil {
			return err
		}
		r.grow(frame.Size)
		r.budget.Arrived(r.end)
	}
	return nil
}

// repeatsLarge reports whether a peer that has just sent a whole frame of this kind is sending
// another. It gets the buffer for that at once, which saves a copy.
func (r *Reader) repeatsLarge(frame Frame) bool {
	return r.large && r.budget != nil && frame.Size > PooledBufferBytes && frame.Size <= MaxReusedBytes
}

// grow takes larger steps for a frame that has been paid for, which leaves less garbage.
func (r *Reader) grow(frameBytes int) {
	factor := int64(2)
	if r.budget != nil {
		factor = 8
	}
	size := min(factor*int64(r.Buffered()), int64(frameBytes))
	if r.budget != nil && size > int64(frameBytes)/4 || r.repeatsLarge(Frame{Size: frameBytes}) {
		size = int64(frameBytes)
	}
	if r.budget == nil || size < int64(frameBytes) || size <= PooledBufferBytes || size > MaxReusedBytes {
		r.moveTo(make([]byte, size), nil)
		return
	}
	class := (frameBytes + sizeClassBytes - 1) / sizeClassBytes
	reused, _ := frameBuffers[class].Get().(*[]byte)
	if reused == nil {
		reused = new(make([]byte, class*sizeClassBytes))
	}
	r.moveTo((*reused)[:size], nil)
	r.reused = reused
}

func (r *Reader) read() {
	if r.socket != nil {
		if err := r.socket.Read(r.readSocket); err != nil {
			r.err = err
		}
		return
	}
	var count int
	count, r.err = r.source.Read(r.buffer[r.end:])
	r.end += count
	r.busy = r.end == len(r.buffer)
}

// tryRead reports false to wait until the socket is readable.
func (r *Reader) tryRead(fd uintptr) bool {
	if r.busy && len(r.buffer) == idleBufferBytes {
		r.usePooled()
	}
	count, err := rawsock.Read(fd, r.buffer[r.end:])
	for errors.Is(err, syscall.EINTR) {
		count, err = rawsock.Read(fd, r.buffer[r.end:])
	}
	switch {
	case errors.Is(err, syscall.EAGAIN):
		if r.Buffered() < idleBufferBytes {
			r.useSmall()
		}
		return false
	case err != nil:
		r.err = os.NewSyscallError("read", err)
	case count == 0:
		r.err = io.EOF
	default:
		r.end += count
		r.busy = r.end >= idleBufferBytes
	}
	return true
}

func (r *Reader) useSmall() {
	if r.small == nil {
		r.small = make([]byte, idleBufferBytes)
	}
	r.moveTo(r.small, nil)
}

// usePooled reports false if the budget has none to lend.
func (r *Reader) usePooled() bool {
	pooled := r.pooled
	if pooled == nil {
		if r.budget != nil && !r.budget.TakeBuffer() {
			return false
		}
		pooled = readBuffers.Get().(*[PooledBufferBytes]byte)
	}
	r.moveTo(pooled[:], pooled)
	return true
}

// moveTo puts the unread bytes at the start of buffer, which may be the present one.
func (r *Reader) moveTo(buffer []byte, pooled *[PooledBufferBytes]byte) {
	r.start, r.end = 0, copy(buffer, r.buffer[r.start:r.end])
	if r.pooled != nil && r.pooled != pooled {
		if readBuffers.Put(r.pooled); r.budget != nil {
			r.budget.ReturnBuffer()
		}
	}
	if r.reused != nil {
		frameBuffers[len(*r.reused)/sizeClassBytes].Put(r.reused)
	}
	r.buffer, r.pooled, r.reused = buffer, pooled, nil
}
