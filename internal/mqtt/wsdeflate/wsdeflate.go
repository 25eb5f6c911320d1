// Package wsdeflate writes the messages of a WebSocket that has negotiated
// permessage-deflate (RFC 7692).
//
// The WebSocket library still does the handshake, the control frames and all
// reading. Its own compressor does not suit MQTT: it forgets its context on any
// message below 128 bytes, which is most readings, and it cannot leave a chosen
// message, such as CONNECT with its password, out of that context.
package wsdeflate

import (
	"bytes"
	"compress/flate"
	"crypto/rand"
	"encoding/binary"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// Extension is the name under which compression is negotiated.
const Extension = "permessage-deflate"

// MemoryBytes is about what a compressed connection holds, for both directions.
const MemoryBytes = 1 << 20

const (
	// minBytes is the size below which a message, such as a ping or one acknowledgement, would grow.
	minBytes = 16
	// maxMessageBytes bounds the buffer; a longer write becomes several messages.
	maxMessageBytes = 64 << 10

	finalBinaryFrame, compressedBit, maskedBit = 0x82, 0x40, 0x80
	maxHeaderBytes                             = 14
	// flushTailBytes end every flush of the compressor, and are left out on the wire.
	flushTailBytes = 4
)

// Side is an end of a WebSocket, as the extension's parameters name it.
type Side string

// The sides.
const (
	Client Side = "client"
	Server Side = "server"
)

// Writer sends binary messages. It is safe for concurrent use.
type Writer struct {
	conn         io.Writer
	side         Side
	keepsContext bool

	mu         sync.Mutex // guards what follows
	compressor *flate.Writer
	// frame has room for the longest header, then the payload.
	frame bytes.Buffer
}

// NewWriter returns nil unless the handshake's response agreed on compression. The
// library writes to conn too, so each of conn's writes must go out in one piece.
func NewWriter(conn io.Writer, side Side, response http.Header) *Writer {
	agreed := strings.Join(response.Values("Sec-WebSocket-Extensions"), ",")
	if !strings.Contains(agreed, Extension) {
		return nil
	}
	return &Writer{conn: conn, side: side, keepsContext: !strings.Contains(agreed, string(side)+"_no_context_takeover")}
}

// Write compresses p in the context of all that was compressed before it.
func (w *Writer) Write(p []byte) (int, error) { return w.write(p, true) }

// WriteSecret sends p uncompressed, so that the size of no later message says anything about it.
func (w *Writer) WriteSecret(p []byte) (int, error) { return w.write(p, false) }

func (w *Writer) write(p []byte, compress bool) (written int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for message := range slices.Chunk(p, maxMessageBytes) {
		var room [maxHeaderBytes]byte
		w.frame.Reset()
		w.frame.Write(room[:])
		first := byte(finalBinaryFrame)
		if compress && len(message) >= minBytes {
			first |= compressedBit
			w.compress(message)
		} else {
			w.frame.Write(message)
		}
		if _, err := w.conn.Write(w.finishFrame(first)); err != nil {
			return written, err
		}
		written += len(message)
	}
	return written, nil
}

// compress cannot fail: the level is valid, and the output is memory.
func (w *Writer) compress(message []byte) {
	if w.compressor == nil {
		w.compressor, _ = flate.NewWriter(&w.frame, flate.DefaultCompression)
	} else if !w.keepsContext {
		w.compressor.Reset(&w.frame)
	}
	_, _ = w.compressor.Write(message)
	_ = w.compressor.Flush()
	w.frame.Truncate(w.frame.Len() - flushTailBytes)
}

// finishFrame puts the header before the payload, and masks a client's (RFC 6455, 5.2).
func (w *Writer) finishFrame(first byte) []byte {
	frame := w.frame.Bytes()
	payload, header := frame[maxHeaderBytes:], append(make([]byte, 0, maxHeaderBytes), first)
	switch size := len(payload); {
	case size < 126:
		header = append(header, byte(size))
	case size <= math.MaxUint16:
		header = binary.BigEndian.AppendUint16(append(header, 126), uint16(size))
	default:
		header = binary.BigEndian.AppendUint64(append(header, 127), uint64(size))
	}
	if w.side == Client {
		var key [4]byte
		_, _ = rand.Read(key[:]) // it never fails
		header[1] |= maskedBit
		header = append(header, key[:]...)
		for i := range payload {
			payload[i] ^= key[i%len(key)]
		}
	}
	frame = frame[maxHeaderBytes-len(header):]
	copy(frame, header)
	return frame
}
