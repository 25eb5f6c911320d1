package relay

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"sync/atomic"

	"holdfast/internal/broker/listener"
)

// A stream carries one client. The follower sends frames, each a big-endian
// uint16 length and that many bytes: first an origin as JSON, then what the
// client sends. The leader answers with the byte accepted, and then with the
// broker's bytes as they are.
//
// The frames exist for hungUp. A stream that ends without it has lost its
// follower, not its client, and the client's will is not due yet.
const (
	lengthBytes   = 2
	maxFrameBytes = 32 << 10
	hungUp        = math.MaxUint16 // in place of a length
	accepted      = 1
	streamVersion = 1
)

// origin is what the listener that a client dialled knows of it.
type origin struct {
	Version int    `json:"version"`
	Member  string `json:"member"`
	// Listener is the address in that member's config, on which the loopback rule depends.
	Listener              string `json:"listener"`
	WebSocket             bool   `json:"websocket"`
	UseIdentityAsUsername bool   `json:"use_identity_as_username"`
	Address               string `json:"address"`
	CertificateName       string `json:"certificate_name"`
}

func (o origin) writeTo(stream io.Writer) error {
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	if len(text) > maxFrameBytes {
		return errors.New("the name in the client's certificate is too long")
	}
	_, err = stream.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(text))), text...))
	return err
}

func readOrigin(stream io.Reader) (o origin, err error) {
	var length uint16
	if err := binary.Read(stream, binary.BigEndian, &length); err != nil {
		return o, err
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(stream, text); err != nil {
		return o, err
	}
	if err = json.Unmarshal(text, &o); err == nil && o.Version != streamVersion {
		err = fmt.Errorf("member %s passes clients on in format %d, and this one reads %d: upgrade this member", o.Member, o.Version, streamVersion)
	}
	return o, err
}

// guest is the leader's end of a stream, which its broker takes for the client's socket.
type guest struct {
	net.Conn
	origin   origin
	isSilent func(nodeID string) bool
	// onClose is called at each Close.
	onClose func()
	closed  atomic.Bool

	// Only the reader uses these. They let a Read that timed out be resumed.
	length     [lengthBytes]byte
	lengthRead int
	frameLeft  int
}

var _ listener.Relayed = (*guest)(nil)

func (g *guest) Read(p []byte) (int, error) {
	for g.frameLeft == 0 {
		count, err := io.ReadFull(g.Conn, g.length[g.lengthRead:])
		if g.lengthRead += count; err != nil {
			return 0, g.lost(err)
		}
		length := binary.BigEndian.Uint16(g.length[:])
		if length == hungUp {
			return 0, io.EOF // and so on each later call, as lengthRead stays
		}
		g.frameLeft, g.lengthRead = int(length), 0
	}
	count, err := g.Conn.Read(p[:min(len(p), g.frameLeft)])
	g.frameLeft -= count
	return count, g.lost(err)
}

func (g *guest) Write(p []byte) (int, error) {
	count, err := g.Conn.Write(p)
	return count, g.lost(err)
}

func (g *guest) lost(err error) error {
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) || g.closed.Load() {
		return err
	}
	return fmt.Errorf("%w: member %s", listener.ErrRelayLost, g.origin.Member)
}

func (g *guest) CloseWrite() error { return listener.CloseWrite(g.Conn) }

// Close never blocks: all that the broker had to say went before CloseWrite.
func (g *guest) Close() error {
	g.closed.Store(true)
	listener.Abort(g.Conn)
	g.onClose()
	return nil
}

func (g *guest) MemberIsSilent() bool { return g.isSilent(g.origin.Member) }
func (g *guest) PeerName() string     { return g.origin.CertificateName }
func (g *guest) RemoteAddr() net.Addr { return clientAddress(g.origin.Address) }

type clientAddress string

func (clientAddress) Network() string  { return "tcp" }
func (a clientAddress) String() string { return string(a) }
