package relay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"holdfast/internal/broker/listener"
	"holdfast/internal/config"
	"holdfast/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pair is a follower's relay and a leader's, whose broker hands each client to the test.
type pair struct {
	follower, leader *Relay
	term             context.Context
	depose           func()
	stopFollower     func()
	admitted         chan net.Conn
}

func (p *pair) Admit(conn net.Conn, _ *config.Listener) { p.admitted <- conn }
func (p *pair) Leader() (string, <-chan struct{})       { return "leader", nil }

func (p *pair) WhileLeads(ctx context.Context, _ string) (context.Context, context.CancelFunc) {
	term, end := context.WithCancel(ctx)
	context.AfterFunc(p.term, end)
	return term, end
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func newPair(t *testing.T) *pair {
	p, port := &pair{admitted: make(chan net.Conn, 1)}, listen(t)
	p.term, p.depose = context.WithCancel(t.Context())
	run := func(nodeID string, broker Broker, streams net.Listener) (*Relay, func()) {
		r := New(Options{
			NodeID: nodeID, Member: p, Logger: hclog.NewNullLogger(),
			Dial:   func(context.Context, string) (net.Conn, error) { return net.Dial("tcp", port.Addr().String()) },
			Broker: func() Broker { return broker },
			Limits: func() config.Broker { return config.Default().Broker },
		})
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { r.Run(ctx, streams) })
		t.Cleanup(running.Wait)
		return r, stop
	}
	p.leader, _ = run("leader", p, port)
	p.follower, p.stopFollower = run("follower", nil, listen(t))
	return p
}

// connect returns a client of the follower, and what the leader's broker got for it.
func (p *pair) connect(t *testing.T) (client, guest net.Conn) {
	door := listen(t)
	client, err := net.Dial("tcp", door.Addr().String())
	must(t, err)
	socket, err := door.Accept()
	must(t, err)
	p.follower.Admit(socket, &config.Listener{Address: door.Addr().String()})
	guest = <-p.admitted
	t.Cleanup(func() { _, _ = client.Close(), guest.Close() })
	testenv.Eventually(t, "the client to count", func() bool { return p.follower.Stats().Relayed == 1 })
	return client, guest
}

func TestBytesAndAHalfClosePassBothWays(t *testing.T) {
	client, guest := newPair(t).connect(t)
	if guest.RemoteAddr().String() != client.LocalAddr().String() {
		t.Errorf("the client at %s seems to be at %s", client.LocalAddr(), guest.RemoteAddr())
	}
	sent := bytes.Repeat([]byte("0123456\xff\xff"), 100_000)
	for _, ends := range [][2]net.Conn{{client, guest}, {guest, client}} {
		go func() {
			_, _ = ends[0].Write(sent)
			_ = listener.CloseWrite(ends[0])
		}()
		if got, err := io.ReadAll(ends[1]); err != nil || !bytes.Equal(got, sent) {
			t.Fatalf("%d of %d bytes arrived, then %v", len(got), len(sent), err)
		}
	}
}

// Only a client's own hanging up may make its will due at once.
func TestTheBrokerCanTellALostMemberFromALostClient(t *testing.T) {
	for name, lose := range map[string]func(*pair){
		"the follower stops":         func(p *pair) { p.stopFollower() },
		"it follows another":         func(p *pair) { p.depose() },
		"the leader finds it silent": func(p *pair) { p.leader.DropGuestsOf("follower") },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			client, guest := p.connect(t)
			lose(p)
			if _, err := io.ReadAll(guest); !errors.Is(err, listener.ErrRelayLost) {
				t.Errorf("the broker read %v", err)
			}
			_, _ = io.ReadAll(client) // it is disconnected, or this hangs
		})
	}
}

type replay struct {
	net.Conn
	source io.Reader
}

func (r replay) Read(p []byte) (int, error) { return r.source.Read(p) }

func FuzzStream(f *testing.F) {
	var start bytes.Buffer
	_ = origin{Version: streamVersion, Member: "a"}.writeTo(&start)
	f.Add(append(start.Bytes(), "\x00\x02hi\x00\x00\xff\xff"...))
	f.Add([]byte("\x00\x0d{\"version\":2}"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		source := bytes.NewReader(stream)
		from, err := readOrigin(source)
		if err != nil {
			return
		}
		got, err := io.ReadAll(&guest{Conn: replay{source: source}, origin: from})
		if from.Version != streamVersion || len(got) > len(stream) || err != nil && !errors.Is(err, listener.ErrRelayLost) {
			t.Errorf("%+v sent %d bytes, then %v", from, len(got), err)
		}
	})
}

func TestClientsAreHeldToMaxMemory(t *testing.T) {
	p := newPair(t)
	p.follower.SetMaxMemory(2 * clientBytes)
	client, guest := p.connect(t)
	surplus, socket := net.Pipe()
	p.follower.Admit(socket, &config.Listener{Address: "127.0.0.1:1883"})
	if _, err := surplus.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("a client for which there is no room read %v", err)
	}
	const sentBytes = 100_000
	go func() { _, _ = client.Write(make([]byte, sentBytes)) }()
	_, err := io.CopyN(io.Discard, guest, sentBytes)
	must(t, err)
	if used := p.follower.memory.Used(); used != clientBytes {
		t.Errorf("the client holds %d bytes", used)
	}
	_, _ = client.Close(), guest.Close()
	testenv.Eventually(t, "the memory to be given back", func() bool { return p.follower.memory.Used() == 0 })
}

func TestALargePacketIsNotReadOnlyToBeRefused(t *testing.T) {
	client, socket := net.Pipe()
	go func() {
		New(Options{}).refuse(socket, config.Default().Broker)
		_ = socket.Close()
	}()
	if sent, _ := client.Write(append([]byte("\x10\x80\x80\x80\x01"), make([]byte, 1<<20)...)); sent > maxRefusedBytes {
		t.Errorf("%d bytes were read", sent)
	}
}
