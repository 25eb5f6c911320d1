package store

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"holdfast/internal/testenv"
)

func TestEtcdFormat(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartEtcd(t, 1, nil)
	options, raw := etcdOptions(t, cluster.Endpoints()...), cluster.Client()
	s := open(t, options)
	put(t, s, "ledger/a", "value")

	stored, err := raw.Get(t.Context(), options.Prefix, clientv3.WithPrefix())
	must(t, err)
	var got strings.Builder
	for _, kv := range stored.Kvs {
		got.WriteString(strings.TrimPrefix(string(kv.Key), options.Prefix) + "=" + string(kv.Value) + "\n")
	}
	if want := "/entries/ledger/a=2cd60b4d value\n/format=1\n"; got.String() != want {
		t.Errorf("etcd holds\n%swant\n%s", got.String(), want)
	}

	_, err = raw.Put(t.Context(), options.Prefix+"/entries/ledger/a", string(stored.Kvs[0].Value)+"s")
	must(t, err)
	_, _, err = s.Get(t.Context(), "ledger/a")
	wantError(t, err, ErrDamaged)

	_, err = raw.Put(t.Context(), options.Prefix+"/format", "2")
	must(t, err)
	_, err = s.Swap(t.Context(), nil, map[string][]byte{"b": {1}})
	wantError(t, err, ErrNewer)
}

func FuzzUnseal(f *testing.F) {
	f.Add("key", []byte(seal("key", []byte("a value"))))
	f.Fuzz(func(t *testing.T, key string, data []byte) {
		if value, err := unseal(key, data); err == nil && !strings.HasSuffix(string(data), " "+string(value)) {
			t.Fatalf("%q gave %q", data, value)
		}
		if value, err := unseal(key, []byte(seal(key, data))); err != nil || string(value) != string(data) {
			t.Fatalf("%q came back as %q, %v", data, value, err)
		}
	})
}

func TestDeadEtcdIsUnreachableAndSaysWhy(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, _, err := open(t, etcdOptions(t, testenv.FreeAddress(t))).Get(ctx, "a")
	wantError(t, err, ErrUnreachable)
	if !strings.Contains(err.Error(), "connection refused") {
		t.Fatal(err)
	}
}

func TestFrozenOrKilledMemberIsPassedOver(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartEtcd(t, 3, nil)
	endpoints, leader := cluster.Endpoints(), cluster.Leader()
	follower := (leader + 1) % 3
	s := open(t, etcdOptions(t, endpoints[follower], endpoints[leader], endpoints[(leader+2)%3]))
	put(t, s, "a", "1")

	cluster.Members[follower].Signal(syscall.SIGSTOP)
	wantValue(t, s, "a", "1")
	put(t, s, "a", "2")
	cluster.Members[follower].Signal(syscall.SIGCONT)

	cluster.Members[leader].Kill()
	cluster.Leader()
	put(t, s, "a", "3")
	wantValue(t, s, "a", "3")
}

// dropAnswers relays one connection, and stops relaying answers once drop is set.
func dropAnswers(t *testing.T, target string, drop *atomic.Bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(from, to net.Conn, lossy bool) {
		defer to.Close()
		for buffer := make([]byte, 4096); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if !lossy || !drop.Load() {
				_, _ = to.Write(buffer[:n])
			}
		}
	}
	go func() {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		if far, err := net.Dial("tcp", target); err == nil {
			go relay(far, near, true)
			relay(near, far, false)
		}
	}()
	return listener.Addr().String()
}

func TestSwapWhoseAnswerWasLostStillSucceeds(t *testing.T) {
	t.Parallel()
	address := testenv.StartEtcd(t, 1, nil).Members[0].Address
	var drop atomic.Bool
	s := open(t, etcdOptions(t, dropAnswers(t, address, &drop), address))
	old := put(t, s, "a", "1")
	drop.Store(true)
	revision, err := s.Swap(t.Context(), map[string]int64{"a": old}, map[string][]byte{"a": []byte("2"), "b": []byte("2")})
	if stored := wantValue(t, s, "a", "2"); err != nil || revision != stored {
		t.Fatalf("swap gave revision %d, %v; the store has %d", revision, err, stored)
	}
}
