package port

import (
	"bytes"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
)

func open(t *testing.T, nodeID, name, secret, clusterID, replaces string) *Port {
	p, err := Open(Options{
		Listen: "127.0.0.1:0", Name: name, NodeID: nodeID, Secret: secret, Logger: hclog.NewNullLogger(),
		ClusterID: func() (string, string) { return clusterID, replaces },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

func TestOnlyMembersGetAStream(t *testing.T) {
	a := open(t, "a", "plant", "secret", "new", "old")
	streams := a.Listen("echo")
	go func() {
		for stream, err := streams.Accept(); err == nil; stream, err = streams.Accept() {
			_, _ = io.Copy(stream, stream)
			Abort(stream)
		}
	}()
	address, joining := a.Addr().String(), open(t, "b", "plant", "secret", "", "")
	stream, err := joining.Dial(t.Context(), "a", address, "echo")
	if err != nil {
		t.Fatal(err)
	}
	_, _ = io.WriteString(stream, "hello")
	_ = stream.CloseWrite()
	if echo, _ := io.ReadAll(stream); string(echo) != "hello" {
		t.Fatalf("got %q", echo)
	}
	Abort(stream)

	stranger := open(t, "b", "plant", "another", "new", "")
	for _, c := range []struct {
		from           *Port
		to, kind, want string
	}{
		{stranger, "a", "echo", "another secret"},
		{open(t, "b", "ship", "secret", "", ""), "a", "echo", `cluster.name is "plant"`},
		{joining, "c", "none", `the node there is "a"`},
		{joining, "a", "none", "not ready"},
	} {
		if _, err := c.from.Dial(t.Context(), c.to, address, c.kind); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	_, err = open(t, "b", "plant", "secret", "old", "").Dial(t.Context(), "a", address, "echo")
	if foreign, ok := errors.AsType[*ForeignError](err); !ok || !foreign.Supersedes {
		t.Errorf("a member from before the recovery got %v", err)
	}

	// A client that checks nothing itself: with no certificate, with another, and with ours but not its key.
	borrowed := tls.Certificate{Certificate: a.tls.Certificates[0].Certificate, PrivateKey: stranger.tls.Certificates[0].PrivateKey.(ed25519.PrivateKey)}
	for i, certificates := range [][]tls.Certificate{nil, stranger.tls.Certificates, {borrowed}} {
		conn, err := tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true, Certificates: certificates})
		if err == nil {
			err = joining.greet(conn, "a", "echo")
			Abort(conn)
		}
		if err == nil {
			t.Errorf("client %d was let in", i)
		}
	}
}

func FuzzGreeting(f *testing.F) {
	var seed bytes.Buffer
	own := greeting{Version: protocolVersion, Name: "plant", ClusterID: "id"}
	_ = Send(&seed, own)
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, content []byte) {
		if peer, err := Receive[greeting](bytes.NewReader(content)); err == nil && own.admits(peer) == nil && peer.Name != own.Name {
			t.Fatalf("admitted %+v", peer)
		}
	})
}
