package exactlyonce_test

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/broker"
	"holdfast/internal/config"
	"holdfast/internal/dispatch"
	"holdfast/internal/files/faultfs"
	"holdfast/internal/store"
	"holdfast/internal/testenv"
	"holdfast/internal/upstream"
)

func TestThroughSIGKILLsAndCutLinks(t *testing.T) {
	for _, protocol := range []string{"5", "3.1.1"} {
		t.Run(protocol, func(t *testing.T) {
			w := newWorld(t, protocol)
			node := rig.Start(t, w.config)
			node.WaitLevel(api.LevelFull)
			w.startTraffic(node.Address)
			w.run(*faults, func() {
				node.Kill()
				node.Start()
			})
			expectNoDoubt(t, node.Status())
		})
	}
}

// site runs the broker, the routes and the sessions in this process, on a simulated disk.
type site struct {
	t       *testing.T
	config  *config.Config
	address string
	disk    *faultfs.Dir
	ledger  store.Memory

	dispatcher *dispatch.Dispatcher
	sessions   *upstream.Sessions
	stop       func()
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) start() {
	// Nothing is synced but what someone waits for.
	log, err := durability.OpenDetached(s.disk, durability.Options{SyncInterval: 24 * time.Hour})
	s.must(err)
	s.dispatcher = dispatch.New(dispatch.Options{Log: log, NodeID: "edge", Config: s.config})
	local, err := broker.New(broker.Options{Log: log, Config: s.config.Broker, Persist: s.config.Durability.Persist, Gate: s.dispatcher})
	s.must(err)
	s.dispatcher.Attach(local)
	listener, err := net.Listen("tcp", s.address)
	s.must(err)
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			local.Admit(conn, &s.config.Broker.Listeners[0])
		}
	})
	s.sessions, err = upstream.Start(upstream.Options{
		NodeID: "edge", Store: &s.ledger, Log: log, Sink: s.dispatcher, PublishSystem: local.PublishSystem, Logger: hclog.NewNullLogger(),
	}, s.config)
	s.must(err)
	s.stop = func() {
		_ = listener.Close()
		accepting.Wait()
		gone, cancel := context.WithCancel(context.Background())
		cancel()
		_ = local.Shutdown(gone)
		s.sessions.Stop()
		_ = log.Close()
	}
}

func TestThroughPowerCuts(t *testing.T) {
	w := newWorld(t, "5")
	parsed, err := config.Parse([]byte(w.config), "holdfast.yaml")
	s := &site{t: t, config: parsed, address: testenv.FreeAddress(t), disk: faultfs.New(rand.New(rand.NewPCG(3, 4)), 1<<32)}
	s.must(err)
	s.start()
	defer func() { s.stop() }()
	testenv.Eventually(t, "the sessions to subscribe", func() bool { return s.sessions.Level() == api.LevelFull })
	w.startTraffic(s.address)
	// The subscription is only as safe as fsync_policy makes it, and the first message syncs it.
	w.streams[0].Allow(1)
	w.collectors[0].Wait(1)
	w.run(*faults, func() {
		s.disk.Kill()
		for _, link := range w.links {
			link.Down()
		}
		s.stop()
		s.disk.Restart(true)
		for _, link := range w.links {
			link.Up()
		}
		s.start()
	})
	var status api.Status
	s.dispatcher.Describe(&status)
	expectNoDoubt(t, status)
}
