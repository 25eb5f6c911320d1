package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"holdfast/internal/config"
)

const (
	firstAttemptTimeout = time.Second // doubles once every member has had a turn
	callTimeout         = 5 * time.Second
	roundPause          = 100 * time.Millisecond
)

// members talks to one member until it fails, and then to the next. The
// client's own balancer would keep sending a share of the calls to a member
// that is frozen or cut off, each of which would use up a lease's time.
type members struct {
	settings config.Store
	life     context.Context
	end      context.CancelFunc

	mu      sync.Mutex // guards current
	current *member
}

// member is one connection, which is never used again after it has failed.
type member struct {
	index  int
	ready  chan struct{} // closed once client or err is set
	client *clientv3.Client
	err    error
	cancel context.CancelFunc
}

func newMembers(settings config.Store) *members {
	life, end := context.WithCancel(context.Background())
	return &members{settings: settings, life: life, end: end}
}

// call repeats do, on one member after another, until it succeeds, is refused, or time is up.
func (ms *members) call(ctx context.Context, do func(context.Context, clientv3.KV) error) error {
	count := len(ms.settings.Endpoints)
	if count == 0 {
		return errors.New("no etcd endpoints are configured")
	}
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), callTimeout)
	defer cancel()
	var cause error
	for tries, timeout := 1, firstAttemptTimeout; ctx.Err() == nil && ms.life.Err() == nil; tries++ {
		m := ms.pick()
		err := m.attempt(ctx, timeout, do)
		if err == nil || errors.Is(ctx.Err(), context.Canceled) {
			return err
		}
		ms.drop(m)
		if advice := refusalAdvice(err); advice != "" {
			return fmt.Errorf("%w: %s", err, advice)
		}
		if cause == nil || !errors.Is(err, context.DeadlineExceeded) {
			cause = fmt.Errorf("%s: %w", ms.settings.Endpoints[m.index], err)
		}
		if tries%count == 0 {
			timeout = min(2*timeout, callTimeout)
			select {
			case <-time.After(roundPause):
			case <-ctx.Done():
			}
		}
	}
	if cause == nil {
		return errors.Join(ctx.Err(), ms.life.Err())
	}
	return fmt.Errorf("%w (%w): check the endpoints, the TLS settings and that most members are up", ErrUnreachable, cause)
}

// refusalAdvice is empty for an error that another member or a later try may not give.
func refusalAdvice(err error) string {
	switch err = rpctypes.Error(err); {
	case errors.Is(err, rpctypes.ErrAuthFailed), errors.Is(err, rpctypes.ErrUserEmpty):
		return "check the store's username and password"
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		return "the etcd user needs readwrite on the prefix"
	case errors.Is(err, rpctypes.ErrNoSpace):
		return "compact and defragment etcd, disarm its alarm, and turn on its auto-compaction"
	case errors.Is(err, rpctypes.ErrRequestTooLarge):
		return "raise etcd's --max-request-bytes"
	case errors.Is(err, rpctypes.ErrTooManyOps):
		return "raise etcd's --max-txn-ops"
	}
	return ""
}

func (m *member) attempt(ctx context.Context, timeout time.Duration, do func(context.Context, clientv3.KV) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case <-m.ready:
	case <-ctx.Done():
		return ctx.Err()
	}
	if m.err != nil {
		return m.err
	}
	return do(ctx, m.client)
}

func (ms *members) pick() *member {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	switch last := ms.current; {
	case last == nil:
		ms.current = ms.dial(0)
	case last.cancel == nil:
		ms.current = ms.dial((last.index + 1) % len(ms.settings.Endpoints))
	}
	return ms.current
}

// dial connects in the background, because signing in blocks.
func (ms *members) dial(index int) *member {
	ctx, cancel := context.WithCancel(ms.life)
	m := &member{index: index, ready: make(chan struct{}), cancel: cancel}
	go func() {
		m.client, m.err = ms.connect(ctx, ms.settings.Endpoints[index])
		close(m.ready)
		if m.err == nil {
			<-ctx.Done()
			_ = m.client.Close() // it reports only that its context has ended
		}
	}()
	return m
}

func (ms *members) connect(ctx context.Context, endpoint string) (*clientv3.Client, error) {
	tlsConfig, err := ms.settings.TLS.Client(endpoint)
	if err != nil {
		return nil, err
	}
	return clientv3.New(clientv3.Config{
		Context:            ctx,
		Endpoints:          []string{endpoint},
		TLS:                tlsConfig,
		Username:           ms.settings.Username,
		Password:           ms.settings.Password.Reveal(),
		MaxUnaryRetries:    2,        // enough to renew an expired token
		MaxCallSendMsgSize: 64 << 20, // the server's limit has the clearer error
		Logger:             zap.NewNop(),
		DialOptions:        []grpc.DialOption{grpc.WithChainUnaryInterceptor(failFast)},
	})
}

// failFast undoes the client's waiting for a connection, which turns a refused
// port or a bad certificate into a bare timeout.
func failFast(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	return invoke(ctx, method, request, reply, conn, append(options, grpc.WaitForReady(false))...)
}

func (ms *members) drop(m *member) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if m.cancel != nil {
		m.cancel()
		m.cancel = nil
	}
}

func (ms *members) close() { ms.end() }
