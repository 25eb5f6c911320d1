package testenv

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// Etcd is a real etcd cluster on loopback ports.
type Etcd struct {
	Members []*EtcdMember

	t   testing.TB
	tls *tls.Config
}

// EtcdMember is one process of a cluster.
type EtcdMember struct {
	*Process
	// Address is where clients connect.
	Address string
	Output  Output

	t    testing.TB
	args []string
}

// StartEtcd returns once every member answers. With an authority, members
// speak TLS and demand a client certificate from it.
func StartEtcd(t testing.TB, size int, authority *Authority) *Etcd {
	t.Helper()
	Program(t, "etcd")
	e := &Etcd{t: t}
	var tlsArgs []string
	if authority != nil {
		server := authority.Issue("etcd")
		e.tls = authority.ClientTLS(authority.Issue("root"))
		tlsArgs = []string{"--cert-file", server.CertFile, "--key-file", server.KeyFile, "--trusted-ca-file", authority.File, "--client-cert-auth"}
	}
	peers := make([]string, size)
	for i := range size {
		peers[i] = fmt.Sprintf("m%d=http://%s", i, FreeAddress(t))
	}
	for _, peer := range peers {
		name, peerURL, _ := strings.Cut(peer, "=")
		m := &EtcdMember{t: t, Address: FreeAddress(t)}
		m.args = append([]string{
			"--name", name, "--data-dir", t.TempDir() + "/data", "--initial-cluster", strings.Join(peers, ","),
			"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
			"--listen-client-urls", e.URL(m), "--advertise-client-urls", e.URL(m),
			"--heartbeat-interval", "50", "--election-timeout", "500", "--bcrypt-cost", "4", "--logger", "zap", "--log-level", "error",
		}, tlsArgs...)
		m.Output.ShowOnFailure(t, "etcd "+name)
		m.Start()
		e.Members = append(e.Members, m)
	}
	for _, m := range e.Members {
		m.Await("etcd to listen", func() bool { return Listening(m.Address) })
		m.Await("etcd to have a leader", func() bool {
			_, leader := e.ask(m)
			return leader != 0
		})
	}
	return e
}

// Start runs the member again after Kill or Stop, without waiting for it.
func (m *EtcdMember) Start() {
	m.t.Helper()
	cmd := exec.Command(Program(m.t, "etcd"), m.args...)
	cmd.Env = append(os.Environ(), "ETCD_UNSUPPORTED_ARCH="+runtime.GOARCH)
	m.Process = Start(m.t, cmd, &m.Output)
}

// URL returns a member's client URL.
func (e *Etcd) URL(m *EtcdMember) string {
	if e.tls != nil {
		return "https://" + m.Address
	}
	return "http://" + m.Address
}

// Endpoints returns every member's client URL.
func (e *Etcd) Endpoints() []string {
	urls := make([]string, len(e.Members))
	for i, m := range e.Members {
		urls[i] = e.URL(m)
	}
	return urls
}

// Client returns a client that is closed when the test ends.
func (e *Etcd) Client() *clientv3.Client {
	e.t.Helper()
	client := e.dial(e.Endpoints()...)
	e.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (e *Etcd) dial(endpoints ...string) *clientv3.Client {
	e.t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: endpoints, TLS: e.tls, Logger: zap.NewNop()})
	if err != nil {
		e.t.Fatal(err)
	}
	return client
}

// ask returns the IDs of a member and of its leader, or zeros if it does not answer.
func (e *Etcd) ask(m *EtcdMember) (self, leader uint64) {
	client := e.dial(e.URL(m))
	defer client.Close()
	ctx, cancel := context.WithTimeout(e.t.Context(), time.Second)
	defer cancel()
	status, err := client.Status(ctx, e.URL(m))
	if err != nil {
		return 0, 0
	}
	return status.Header.MemberId, status.Leader
}

// Leader returns the index of the member that leads.
func (e *Etcd) Leader() (index int) {
	e.t.Helper()
	Eventually(e.t, "an etcd leader", func() bool {
		for index = range e.Members {
			if self, leader := e.ask(e.Members[index]); self != 0 && self == leader {
				return true
			}
		}
		return false
	})
	return index
}

// RequirePassword turns authentication on, with one user who may use only the prefix.
func (e *Etcd) RequirePassword(username, password, prefix string) {
	e.t.Helper()
	ctx, client := e.t.Context(), e.Client()
	readWrite := clientv3.PermissionType(clientv3.PermReadWrite)
	for _, err := range []error{
		errorOf(client.UserAdd(ctx, "root", "root of "+password)),
		errorOf(client.RoleAdd(ctx, "root")),
		errorOf(client.UserGrantRole(ctx, "root", "root")),
		errorOf(client.UserAdd(ctx, username, password)),
		errorOf(client.RoleAdd(ctx, username)),
		errorOf(client.RoleGrantPermission(ctx, username, prefix, clientv3.GetPrefixRangeEnd(prefix), readWrite)),
		errorOf(client.UserGrantRole(ctx, username, username)),
		errorOf(client.AuthEnable(ctx)),
	} {
		if err != nil {
			e.t.Fatal(err)
		}
	}
}

func errorOf[Response any](_ Response, err error) error { return err }
