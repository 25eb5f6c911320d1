package broker

import (
	"fmt"
	"net"
	"sync/atomic"

	"holdfast/internal/api/memory"
	"holdfast/internal/mqtt"
)

// The most memory that a packet takes while it is handled, as a multiple of its size.
const (
	publishCost    = 2  // the read buffer, and the log's until it is written
	replicatedCost = 6  // and Raft's, for its own files and for each member
	requestCost    = 16 // decoding makes a struct of every few bytes
)

// The least of a large packet that counts as progress: so many bytes, and so large a part
// that it is complete in about four minutes, however slowly its sender would like to go.
const minProgressBytes, mostProgressSteps = 4 << 10, 128

// input rations a connection's read buffers, as the mqtt.Budget of its Reader. Acknowledgements
// and other small packets need no more than the connection always has, so they never wait.
// Its methods run on the reader's goroutine, without the lock.
type input struct {
	conn *conn

	reservation  *reservation // for the packet in hand, or nil
	awaitedBytes int          // that packet's size
	countedBytes int          // how much of it had arrived at the last step of progress
	// progress is 0 unless a packet that has a reservation is still arriving, and then grows with it.
	progress atomic.Uint64
}

// maxPacketBytes leaves room for the copies that a packet needs on its way through.
func (b *Broker) maxPacketBytes(limits *settings) int {
	return int(min(int64(limits.MaxPacketSize), b.memory.Limit()/b.publishCost()))
}

func (b *Broker) publishCost() int64 {
	if b.log.Replicated() {
		return replicatedCost
	}
	return publishCost
}

// TakeBuffer keeps the shared buffers to an eighth of the budget, as a client may stall while it has one.
func (in *input) TakeBuffer() bool {
	b := in.conn.broker
	if b.readBuffers.Add(1)*mqtt.PooledBufferBytes > b.memory.Limit()/8 {
		b.readBuffers.Add(-1)
		return false
	}
	b.memory.Add(memory.Input, mqtt.PooledBufferBytes)
	return true
}

func (in *input) ReturnBuffer() {
	b := in.conn.broker
	b.readBuffers.Add(-1)
	b.memory.Add(memory.Input, -mqtt.PooledBufferBytes)
}

// Reserve waits for the memory that the packet will need, unless it has that already.
func (in *input) Reserve(frame mqtt.Frame) error {
	c, b := in.conn, in.conn.broker
	if in.reservation != nil {
		return nil
	}
	cost, assured := int64(frame.Size)*b.publishCost(), b.memory.Limit()/16*b.publishCost()
	if frame.Type != mqtt.PUBLISH {
		cost, assured = int64(frame.Size)*requestCost, b.memory.Limit()/8
	}
	if cost > max(b.memory.Share(125)-b.memory.Stored(), assured) {
		return noMemory(fmt.Sprintf("max_memory has no room for a %s of %d bytes", frame.Type, frame.Size))
	}
	granted := make(chan struct{})
	in.reservation = &reservation{use: memory.Input, bytes: cost, onGrant: func() { close(granted) }}
	in.awaitedBytes, in.countedBytes = frame.Size, 0
	if !b.reservations.request(in.reservation) {
		b.watchStalls()
		select {
		case <-granted:
		case <-c.closed:
			return net.ErrClosed
		}
	}
	b.memory.AwaitCollection(cost)
	c.reader.renewDeadline() // any silence was ours
	return nil
}

// Arrived hears how much there is of the packet that has the reservation.
func (in *input) Arrived(bytes int) {
	if bytes >= in.awaitedBytes {
		in.progress.Store(0)
	} else if in.countedBytes == 0 || bytes >= in.countedBytes+max(minProgressBytes, in.awaitedBytes/mostProgressSteps) {
		in.countedBytes = bytes
		in.progress.Store(in.conn.broker.progress.Add(1))
	}
}

// release follows the handling of a read.
func (in *input) release() {
	if in.reservation != nil {
		in.conn.reader.packets.Trim()
		in.progress.Store(0)
		in.conn.broker.reservations.release(in.reservation)
		in.reservation = nil
	}
}
