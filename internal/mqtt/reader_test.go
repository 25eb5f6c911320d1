package mqtt

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"testing"
	"time"
)

// pieces is a source whose reads are at most size bytes.
type pieces struct {
	rest []byte
	size int
}

func (p *pieces) Read(b []byte) (int, error) {
	if len(p.rest) == 0 {
		return 0, io.EOF
	}
	count := copy(b, p.rest[:min(p.size, len(p.rest))])
	p.rest = p.rest[count:]
	return count, nil
}

func tcpPair(t *testing.T) (near, far net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if far, err = net.Dial("tcp", listener.Addr().String()); err == nil {
		near, err = listener.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func TestReaderReassemblesAnyStream(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	var payloads [][]byte
	var stream []byte
	for _, around := range []int{8, idleBufferBytes, PooledBufferBytes, 8, 5 * PooledBufferBytes, 8} {
		for size := around - 8; size <= around; size++ {
			p := Publish{Topic: "t", Payload: make([]byte, size)}
			_, _ = random.Read(p.Payload)
			payloads, stream = append(payloads, p.Payload), p.Append(stream, V311)
		}
	}
	near, far := tcpPair(t)
	go func() {
		defer far.Close()
		for piece := range slices.Chunk(stream, 1021) {
			_, _ = far.Write(piece)
		}
	}()
	for name, source := range map[string]io.Reader{"TCP": near, "small reads": &pieces{stream, 97}, "full reads": bytes.NewReader(stream)} {
		reader, count := NewReader(source, 0), 0
		var err error
		for err = reader.Fill(); err == nil; err = reader.Fill() {
			var batch []Frame
			for frame, ok := reader.Next(); ok; frame, ok = reader.Next() {
				batch = append(batch, frame)
			}
			for _, frame := range batch {
				if !bytes.Equal(frame.Body[3:], payloads[count]) {
					t.Fatalf("%s: packet %d is damaged", name, count)
				}
				count++
			}
		}
		if !errors.Is(err, io.EOF) || count != len(payloads) {
			t.Errorf("%s: %d of %d packets, then %v", name, count, len(payloads), err)
		}
	}
}

func TestMemoryFollowsBytesReceived(t *testing.T) {
	for _, received := range []int{0, 1000, 1 << 20} {
		reader := NewReader(bytes.NewReader(append([]byte("\x30\xff\xff\xff\x7f"), make([]byte, received)...)), 0)
		if err := reader.Fill(); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatal(err)
		}
		if reader.Buffered() != 5+received {
			t.Errorf("%d bytes buffered after a header and %d", reader.Buffered(), received)
		}
		if held := cap(reader.buffer); held > 2*received+PooledBufferBytes {
			t.Errorf("holds %d bytes after receiving %d", held, received)
		}
	}
}

func TestOversizedHeaderFailsAfterTheFramesBeforeIt(t *testing.T) {
	reader := NewReader(bytes.NewReader([]byte("\x40\x02\x00\x01\x30\x03")), 4)
	if frame, err := reader.ReadFrame(); err != nil || frame.Size != 4 {
		t.Fatalf("a packet at the limit: %+v, %v", frame, err)
	}
	if reason, _ := ReasonOf(reader.Fill()); reason != PacketTooLarge {
		t.Errorf("got %s", reason)
	}
}

func TestQuietConnectionGivesItsBufferBack(t *testing.T) {
	for name, wrap := range map[string]func(net.Conn) io.Reader{
		"TCP":   func(conn net.Conn) io.Reader { return conn },
		"other": func(conn net.Conn) io.Reader { return struct{ io.Reader }{conn} },
	} {
		near, far := tcpPair(t)
		reader := NewReader(wrap(near), 0)
		_, _ = far.Write(append((&Publish{Topic: "t", Payload: make([]byte, 5000)}).Append(nil, V5), 0xc0))
		if _, err := reader.ReadFrame(); err != nil {
			t.Fatal(err)
		}
		// A deadline that passes before the read begins proves nothing, so try again.
		for attempt := 0; cap(reader.buffer) > idleBufferBytes; attempt++ {
			_ = near.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
			if err := reader.Fill(); !errors.Is(err, os.ErrDeadlineExceeded) || attempt == 100 {
				t.Fatalf("%s: %v, holding %d bytes", name, err, cap(reader.buffer))
			}
		}
		_ = near.SetReadDeadline(time.Time{})
		_, _ = far.Write([]byte{0})
		if frame, err := reader.ReadFrame(); err != nil || frame.Type != PINGREQ {
			t.Errorf("%s: the half-read packet became %+v, %v", name, frame, err)
		}
	}
}

func TestShortAcksAreExactlyThoseThatTheDecoderReadsAsSuch(t *testing.T) {
	for first := range 256 {
		for _, rest := range [][]byte{{2, 1, 2}, {2, 0, 0}, {3, 1, 2, 0}, {0x82, 0, 1, 2}, {2, 1}} {
			packet := append([]byte{byte(first)}, rest...)
			var want []ShortAck
			if frame, ok, _ := Cut(packet, MaxPacketBytes); ok && frame.Size == ShortAckBytes && slices.Contains([]Type{PUBACK, PUBREC, PUBCOMP}, frame.Type) {
				if ack, err := (Decoder{Version: V5}).Ack(frame); err == nil {
					want = []ShortAck{{ack.Type, ack.PacketID}}
				}
			}
			reader := NewReader(bytes.NewReader(packet), 0)
			_ = reader.Fill()
			if got := reader.AppendShortAcks(nil, 8); !slices.Equal(got, want) || reader.Buffered() != len(packet)-len(want)*ShortAckBytes {
				t.Errorf("% x gave %v and left %d bytes, want %v", packet, got, reader.Buffered(), want)
			}
		}
	}
}
