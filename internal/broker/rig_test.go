package broker

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"holdfast/durability"
	"holdfast/internal/broker/access"
	"holdfast/internal/config"
	"holdfast/internal/files/faultfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rule is one row of a table: a clause of the specification, or a promise of ours, and its proof.
type rule struct {
	clause, says string
	run          func(r *rig)
}

// check runs each rule against a broker of its own, on a real log, a fake clock and in-memory sockets.
func check(t *testing.T, rules []rule) {
	t.Parallel()
	for _, row := range rules {
		t.Run(row.clause+" "+row.says, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				defer r.stop()
				row.run(r)
			})
		})
	}
}

// rig starts its broker on first use, so a test can change the settings before that.
type rig struct {
	*testing.T
	config     config.Broker
	persist    config.Persist
	logOptions durability.Options
	disk       *faultfs.Dir // holds the log instead of a real folder, if set
	gate       Gate
	willGrace  time.Duration

	log         *durability.Log
	emptyLogEnd durability.Position
	broker      *Broker
	sockets     []net.Conn
}

func newRig(t *testing.T) *rig {
	return &rig{T: t, config: config.Default().Broker, logOptions: durability.Options{Dir: t.TempDir()}}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) policy() *access.Policy {
	policy, err := access.Load(r.config.PasswordFile, r.config.ACLFile)
	r.must(err)
	return policy
}

func (r *rig) start() *Broker {
	if r.broker == nil {
		var err error
		if r.disk != nil {
			r.log, err = durability.OpenDetached(r.disk, r.logOptions)
		} else {
			r.log, err = durability.Open(r.logOptions)
		}
		r.must(err)
		r.emptyLogEnd = r.log.End()
		r.broker, err = New(Options{Log: r.log, Config: r.config, Persist: r.persist, Policy: r.policy(), Gate: r.gate, WillGrace: r.willGrace})
		r.must(err)
	}
	return r.broker
}

func (r *rig) stop() {
	for _, socket := range r.sockets {
		socket.Close()
	}
	if r.broker != nil {
		r.must(r.broker.Shutdown(context.Background()))
		r.expectAllReleased()
		if err := r.log.Close(); r.log.Err() == nil {
			r.must(err)
		}
	}
	r.broker, r.sockets = nil, nil
}

// crash stops the broker, and keeps of its log only what had been written, as SIGKILL does.
func (r *rig) crash() {
	synctest.Wait()
	survivor := r.TempDir()
	r.must(os.CopyFS(survivor, os.DirFS(r.logOptions.Dir)))
	r.stop()
	r.logOptions.Dir = survivor
}

func (r *rig) reload() { r.start().Reconfigure(r.config, r.policy()) }

func (r *rig) file(content string) string {
	path := filepath.Join(r.TempDir(), "file")
	r.must(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (r *rig) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) expectLost(kind loss, want uint64) {
	r.Helper()
	synctest.Wait()
	equal(r, "count of "+losses[kind].label, r.broker.Stats().lost[kind], want)
}

func (r *rig) expectQueued(want int) {
	r.Helper()
	synctest.Wait()
	equal(r, "queued messages", r.start().Stats().Queued, want)
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("%s is %v, want %v", what, got, want)
	}
}
