package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"holdfast/internal/admin"
	"holdfast/runtime"
)

const (
	// A leader is stopped after firstTerm, and each later one after term. It stays away for absence.
	firstTerm, term, absence = 6 * time.Second, 15 * time.Second, 5 * time.Second

	memberConfig = `node_id: %s
data_dir: ./data-%[1]s
log: {level: error}
admin: {listen: "%s", token_file: admin.token}
broker:
  listeners: [{address: "%s"}]
cluster:
  name: demo-edge
  secret_file: cluster.secret
  members:
%s`
)

// member is one node of the demo's cluster.
type member struct {
	id, file            string
	broker, admin, port string
	// node is nil while it is stopped.
	node *runtime.Runtime
}

type cluster struct {
	members   []*member
	tokenFile string
	out       io.Writer
	logOutput io.Writer
}

// RunCluster is Run with three members in place of the one bridge, whose leader is stopped now and then.
func RunCluster(ctx context.Context, out, logOutput io.Writer) error {
	out = &lockedWriter{to: out}
	return withUpstream(ctx, logOutput, func(dir, cloud string) (err error) {
		c := &cluster{tokenFile: filepath.Join(dir, "admin.token"), out: out, logOutput: logOutput}
		token, err := admin.EnsureToken(c.tokenFile)
		if err == nil {
			err = c.configure(dir, cloud)
		}
		defer func() { err = errors.Join(err, c.each(func(m *member) error { return m.stop() })) }()
		if err == nil {
			err = c.each(func(m *member) error { return m.start(ctx, logOutput) })
		}
		if err != nil {
			return err
		}

		_, _ = fmt.Fprint(out, "Holdfast cluster demo: the leader is stopped now and then, and no reading goes missing.\nCtrl-C stops it and deletes its folder.\n\n")
		var brokers []string
		for _, m := range c.members {
			brokers = append(brokers, m.broker)
			_, _ = fmt.Fprintf(out, "  Member %s  mqtt://%s  http://%s/#token=%s\n", m.id, m.broker, m.admin, token)
		}
		_, _ = fmt.Fprintf(out, "  Upstream  mqtt://%s\n  Try       holdfast cluster status --config %s\n\n", cloud, c.members[0].file)
		awaitFull(ctx, c.members[0].node)

		ctx, cancel := context.WithCancel(ctx)
		disturbed := make(chan error, 1)
		go func() {
			defer cancel()
			disturbed <- c.disturb(ctx)
		}()
		err = runTraffic(ctx, cloud, brokers, out)
		cancel()
		return errors.Join(err, <-disturbed)
	})
}

func (c *cluster) configure(dir, cloud string) error {
	var listed strings.Builder
	var held []net.Listener // so that no free port is chosen twice
	pick := func(port int) string {
		address := usualOrFree(fmt.Sprint(port))
		if l, err := net.Listen("tcp", address); err == nil {
			held = append(held, l)
		}
		return address
	}
	for i, id := range []string{"a", "b", "c"} {
		m := &member{id: id, file: filepath.Join(dir, id+".yaml"), broker: pick(1883 + 10*i), admin: pick(9883 + 10*i), port: pick(7883 + 10*i)}
		c.members = append(c.members, m)
		fmt.Fprintf(&listed, "    - {node_id: %s, address: %q}\n", id, m.port)
	}
	for _, l := range held {
		_ = l.Close()
	}
	err := os.WriteFile(filepath.Join(dir, "cluster.secret"), []byte(rand.Text()+rand.Text()+"\n"), 0o600)
	for _, m := range c.members {
		text := fmt.Sprintf(memberConfig, m.id, m.admin, m.broker, listed.String()) + fmt.Sprintf(bridgeRoutes, cloud)
		err = errors.Join(err, os.WriteFile(m.file, []byte(text), 0o600))
	}
	return err
}

func (c *cluster) each(do func(*member) error) error {
	errs := make([]error, len(c.members))
	var running sync.WaitGroup
	for i, m := range c.members {
		running.Go(func() { errs[i] = do(m) })
	}
	running.Wait()
	return errors.Join(errs...)
}

func (m *member) start(ctx context.Context, logOutput io.Writer) (err error) {
	m.node, err = runtime.Start(ctx, runtime.Options{ConfigFile: m.file, LogOutput: logOutput})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (m *member) stop() error {
	node := m.node
	if m.node = nil; node == nil {
		return nil
	}
	return node.Stop()
}

// disturb stops one leader after another, and starts each again, until ctx ends.
func (c *cluster) disturb(ctx context.Context) error {
	for wait := firstTerm; pause(ctx, wait); wait = term {
		leader := c.awaitLeader(ctx)
		if leader == nil {
			break
		}
		c.announce("stopping the leader, %s", leader.id)
		if err := leader.stop(); err != nil {
			return err
		}
		if successor := c.awaitLeader(ctx); successor != nil {
			c.announce("%s leads now, with every session and queue", successor.id)
		}
		if !pause(ctx, absence) {
			break
		}
		if err := leader.start(ctx, c.logOutput); err != nil {
			return err
		}
		c.announce("%s is back", leader.id)
	}
	return nil
}

// awaitLeader returns nil when ctx ends.
func (c *cluster) awaitLeader(ctx context.Context) *member {
	for pause(ctx, 50*time.Millisecond) {
		for _, m := range c.members {
			client := admin.Client{Address: m.admin, TokenFile: c.tokenFile}
			if status, err := client.Status(ctx, time.Second); err == nil && status.Cluster != nil && status.Cluster.Leader == m.id {
				return m
			}
		}
	}
	return nil
}

func (c *cluster) announce(format string, args ...any) {
	_, _ = fmt.Fprintf(c.out, "%s  ** %s\n", time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}
