package listener

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/internal/mqtt/wsdeflate"
	"holdfast/internal/testenv"
)

// compressedPair upgrades by hand, and returns a writer whose frames the test sends as it likes.
func compressedPair(t *testing.T, l *Listener) (server, client net.Conn, writer *wsdeflate.Writer, frames *bytes.Buffer) {
	t.Helper()
	server, client = pair(t, l)
	_, err := io.WriteString(client, "GET / HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"+
		"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n\r\n")
	must(t, errors.Join(err, Handshake(server)))
	response, err := http.ReadResponse(bufio.NewReader(client), nil) //nolint:bodyclose // it has none
	must(t, err)
	frames = &bytes.Buffer{}
	if writer = wsdeflate.NewWriter(frames, wsdeflate.Client, response.Header); writer == nil {
		t.Fatalf("no compression in %v", response.Header)
	}
	return server, client, writer, frames
}

func TestCompressedReadResumesAfterATimeoutInsideAFrame(t *testing.T) {
	server, client, writer, frames := compressedPair(t, listen(t, Options{WebSocket: true, Compression: true}))
	text := strings.Repeat("more than one read takes. ", 1000)
	_, _ = io.WriteString(writer, text)
	_, err := client.Write(frames.Next(20))
	must(t, errors.Join(err, server.SetReadDeadline(time.Now().Add(10*time.Millisecond))))
	if _, err := server.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	_, err = frames.WriteTo(client)
	must(t, errors.Join(err, server.SetReadDeadline(time.Now().Add(testenv.Patience))))
	got := make([]byte, len(text))
	for i := 0; i < len(got); i += 100 { // with nothing further on the socket
		_, err = io.ReadFull(server, got[i:i+100])
		must(t, err)
	}
	if string(got) != text {
		t.Errorf("got %.100q", got)
	}
}

func TestCutCompressedFrameYieldsNothingFalse(t *testing.T) {
	l := listen(t, Options{WebSocket: true, Compression: true})
	var text []byte
	for i := range 4000 {
		text = fmt.Appendf(text, "reading %d;", i*i)
	}
	for cut := 1; cut < 12_000; cut += 397 {
		server, client, writer, frames := compressedPair(t, l)
		_, _ = writer.Write(text[:100])
		whole := frames.Len()
		_, _ = writer.Write(text[100:])
		_, err := client.Write(frames.Next(whole + cut))
		must(t, errors.Join(err, CloseWrite(client)))
		if got, _ := io.ReadAll(server); len(got) < 100 || !bytes.HasPrefix(text, got) {
			t.Fatalf("cut at %d: got %d bytes that were not sent", cut, len(got))
		}
	}
}

func TestCompressedPacketIsRefusedByItsHeader(t *testing.T) {
	server, client, writer, frames := compressedPair(t, listen(t, Options{WebSocket: true, Compression: true}))
	_, _ = writer.Write((&mqtt.Publish{Topic: "t", Payload: make([]byte, 8<<20)}).Append(nil, mqtt.V5))
	_, err := frames.WriteTo(client)
	must(t, err)
	reader := mqtt.NewReader(server, 1<<20)
	if reason, _ := mqtt.ReasonOf(reader.Fill()); reason != mqtt.PacketTooLarge || reader.Buffered() > inflateBytes {
		t.Errorf("got %s with %d bytes inflated", reason, reader.Buffered())
	}
	Abort(server) // which must end the inflater, though it has more to give
}
