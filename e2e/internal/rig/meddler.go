package rig

import (
	"bufio"
	varint "encoding/binary"
	"io"
	"net"
	"sync"
	"testing"

	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
)

// Verdict is what a meddler does with a packet.
type Verdict int

// The verdicts.
const (
	Forward Verdict = iota
	Swallow
	HangUp
)

// Judge sees each whole packet, one at a time, and may change its bytes.
type Judge func(kind mqtt.Type, fromHoldfast bool, packet []byte) Verdict

// StartMeddler stands before a real broker and makes it misbehave in ways that
// no setting does. It returns its URL.
func StartMeddler(t testing.TB, broker string, decide Judge) string {
	t.Helper()
	listener, err := net.Listen("tcp", testenv.FreeAddress(t))
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	var judging sync.Mutex
	relay := func(from, to net.Conn, fromHoldfast bool) {
		defer from.Close()
		defer to.Close()
		for reader := bufio.NewReader(from); ; {
			packet, err := readPacket(reader)
			if err != nil {
				return
			}
			judging.Lock()
			outcome := decide(mqtt.Type(packet[0]>>4), fromHoldfast, packet)
			judging.Unlock()
			switch outcome {
			case Forward:
				_, _ = to.Write(packet)
			case HangUp:
				return
			}
		}
	}
	running.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", broker)
			if err != nil {
				_ = near.Close()
				continue
			}
			running.Go(func() { relay(near, far, true) })
			running.Go(func() { relay(far, near, false) })
		}
	})
	t.Cleanup(func() { // the node started later, so it has already been killed
		_ = listener.Close()
		running.Wait()
	})
	return "mqtt://" + listener.Addr().String()
}

func readPacket(reader *bufio.Reader) ([]byte, error) {
	first, err := reader.ReadByte()
	if err != nil {
		return nil, err
	}
	length, err := varint.ReadUvarint(reader)
	if err != nil {
		return nil, err
	}
	header := varint.AppendUvarint([]byte{first}, length)
	packet := append(header, make([]byte, length)...)
	_, err = io.ReadFull(reader, packet[len(header):])
	return packet, err
}
