package listener

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"holdfast/internal/mqtt/wsdeflate"
)

const inflateBytes = 32 << 10

// compression is the permessage-deflate state of a connection whose listener offers it.
//
// An inflater can have output with no input waiting, and cannot resume after a timeout.
// So a goroutine runs it with no deadline, and the connection's reads and their deadlines
// meet it at a pipe. That holds one small buffer, so nothing expands ahead of the
// reader, which checks each packet's size by its header.
type compression struct {
	// writer is nil unless the client has agreed. It is set once, in the handshake.
	writer atomic.Pointer[wsdeflate.Writer]
	// cut is set once a read of the connection below has failed.
	cut atomic.Bool

	inflated, inflating net.Conn
	// err is why the stream ended. It is set before inflating is closed, and done after.
	err  error
	done chan struct{}
}

func newCompression() *compression {
	z := &compression{done: make(chan struct{})}
	z.inflated, z.inflating = net.Pipe()
	return z
}

func (z *compression) agreed() bool { return z != nil && z.writer.Load() != nil }

func (z *compression) inflate(stream io.Reader) {
	defer close(z.done)
	defer z.inflating.Close()
	for buffer := make([]byte, inflateBytes); z.err == nil; {
		var count int
		// The library inflates the last bytes of a frame that was cut short without unmasking
		// them, and reports no error. Nothing that it returns after a cut can be trusted.
		if count, z.err = stream.Read(buffer); z.err == nil && z.cut.Load() {
			z.err = io.ErrUnexpectedEOF
		} else if z.err == nil {
			_, z.err = z.inflating.Write(buffer[:count])
		}
	}
}

// watchedConn tells the inflater of a failed read.
type watchedConn struct {
	net.Conn
	cut *atomic.Bool
}

func (c watchedConn) Read(p []byte) (int, error) {
	count, err := c.Conn.Read(p)
	if err != nil && count > 0 {
		return count, nil // these bytes may complete a frame, and the next read fails too
	}
	if err != nil {
		c.cut.Store(true)
	}
	return count, err
}

func (z *compression) Read(p []byte) (int, error) {
	count, err := z.inflated.Read(p)
	switch {
	case errors.Is(err, io.EOF):
		err = z.err
	case errors.Is(err, io.ErrClosedPipe):
		err = net.ErrClosed
	}
	return count, err
}

// stop ends the connection's reads, and the goroutine if it waits for one.
func (z *compression) stop() {
	if z != nil {
		_ = z.inflated.Close()
	}
}

// SetReadDeadline applies where the connection's reads wait.
func (c *webSocketConn) SetReadDeadline(t time.Time) error {
	if c.compression != nil {
		_ = c.compression.inflated.SetReadDeadline(t) // the read reports a closed pipe
	}
	if c.compression.agreed() {
		return nil
	}
	return c.Conn.SetReadDeadline(t)
}

// SetDeadline sets both deadlines.
func (c *webSocketConn) SetDeadline(t time.Time) error {
	if err := c.SetWriteDeadline(t); err != nil {
		return err
	}
	return c.SetReadDeadline(t)
}
