package importer

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

// site is a local broker with a bridge to a real Mosquitto, over a link that can be cut.
// The local broker is Mosquitto until importConfig makes it Holdfast, on the same address.
type site struct {
	t        *testing.T
	upstream *testenv.Mosquitto
	link     *rig.Proxy
	node     *rig.Node
	// bridge is nil once Holdfast has taken over.
	bridge *testenv.Process
	output testenv.Output
}

// newSite starts only the upstream. In the lines, %[1]s is the link's address. They end inside a bridge.
func newSite(t *testing.T, lines string) *site {
	self, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	s := &site{t: t, upstream: testenv.StartMosquitto(t), node: rig.New(t, "")}
	s.link = rig.StartProxy(t, s.upstream.Address)
	s.output.ShowOnFailure(t, "the site's Mosquitto")
	testenv.WriteFile(t, s.node.Path("mosquitto.conf"),
		fmt.Sprintf("user %s\npersistence_location %s/\nlistener %s 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n", self.Username, s.node.Dir, testenv.Port(s.node.Address))+
			fmt.Sprintf(lines, s.link.Address)+"\ntopic probe/up out 1\ntopic probe/down in 1\n")
	return s
}

func (s *site) startMosquitto() {
	s.bridge = testenv.Start(s.t, exec.Command(testenv.Program(s.t, "mosquitto"), "-c", s.node.Path("mosquitto.conf")), &s.output)
	s.bridge.Await("Mosquitto listens", func() bool { return testenv.Listening(s.node.Address) })
}

// importConfig returns what the import printed.
func (s *site) importConfig() string {
	if err := os.Remove(s.node.ConfigPath()); err != nil {
		s.t.Fatal(err)
	}
	s.bridge, s.node.Env = nil, append(s.node.Env, "HOLDFAST_ADMIN_LISTEN="+s.node.AdminAddress)
	return s.node.MustRun("import", "mosquitto", "mosquitto.conf", "--output", "holdfast.yaml")
}

func (s *site) restart() {
	if s.bridge != nil {
		s.bridge.Stop()
		s.startMosquitto()
		return
	}
	s.node.Stop()
	s.node.Start()
}

// settle returns once the link is up, and has carried all that was waiting in both directions.
func (s *site) settle() {
	s.probe(s.upstream.Address, s.node.Address, "probe/down")
	s.probe(s.node.Address, s.upstream.Address, "probe/up")
	if s.bridge != nil {
		return // it has one queue, so the probe came last
	}
	s.node.Await("empty outboxes", func() bool {
		for _, r := range s.node.Status().Routes {
			if r.Queued+r.RetainedPending > 0 {
				return false
			}
		}
		return true
	})
}

var probes atomic.Int64

func (s *site) probe(from, to, topic string) {
	nonce, arrived := strconv.FormatInt(probes.Add(1), 10), make(chan struct{}, 1)
	receiver := rig.Connect(s.t, to, rig.ClientOptions{ID: "probe-receiver", OnMessage: func(m *paho.Publish) {
		if string(m.Payload) == nonce && len(arrived) == 0 {
			arrived <- struct{}{}
		}
	}}).Subscribe(topic, 1)
	sender := rig.Connect(s.t, from, rig.ClientOptions{ID: "probe-sender"})
	defer receiver.Close()
	defer sender.Close()
	testenv.Eventually(s.t, "the link carries "+topic, func() bool {
		sender.Publish(topic, nonce)
		select {
		case <-arrived:
			return true
		case <-time.After(200 * time.Millisecond): // the subscription may not be there yet
			return false
		}
	})
}
