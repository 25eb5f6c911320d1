package outbox

import (
	"context"
	"testing"
	"time"

	"holdfast/durability"
	"holdfast/router"
)

// instantLink confirms each flush at once.
type instantLink struct {
	pending  []Confirm
	confirms chan []Confirm
}

func (l *instantLink) Window() int                { return 1024 }
func (l *instantLink) Confirms() <-chan []Confirm { return l.confirms }

func (l *instantLink) Send(token uint64, _ *router.Message) error {
	l.pending = append(l.pending, Confirm{Token: token})
	return nil
}

func (l *instantLink) SendQoS2(token uint64, _ *router.Message, _ uint16, _ bool) error {
	l.pending = append(l.pending, Confirm{Token: token, Outcome: Received})
	return nil
}

func (l *instantLink) Release(token uint64, _ uint16) error    { return l.Send(token, nil) }
func (l *instantLink) HasQoS2() bool                           { return true }
func (l *instantLink) AnnouncesWindow() bool                   { return true }
func (l *instantLink) RoundTrip() time.Duration                { return 0 }
func (l *instantLink) Complaint() string                       { return "" }
func (l *instantLink) BeginPing() func() (bool, time.Duration) { return nil }

func (l *instantLink) Flush() error {
	l.confirms <- l.pending
	l.pending = make([]Confirm, 0, len(l.pending))
	return nil
}

// BenchmarkDrain reads a backlog from the log, rewrites, marks and removes it.
func BenchmarkDrain(b *testing.B) {
	b.Run("at-least-once", func(b *testing.B) { benchmarkDrain(b, false) })
	b.Run("exactly-once", func(b *testing.B) { benchmarkDrain(b, true) })
}

func benchmarkDrain(b *testing.B, exactlyOnce bool) {
	f := openFixture(b, durability.Options{Dir: b.TempDir()})
	f.Configure(Settings{LoopGuard: router.NewLoopGuard("edge")})
	for range b.N {
		f.add(router.Route{Name: "r", AddPrefix: "site/", ExactlyOnce: exactlyOnce}, router.Message{Topic: "plant/line/1", Payload: make([]byte, 256), QoS: 1})
	}
	lane := f.lane("r")
	ctx, cancel := context.WithCancel(b.Context())
	go func() {
		_ = lane.WaitSettled(ctx, lane.End())
		cancel()
	}()
	b.ReportAllocs()
	b.ResetTimer()
	if err := f.Serve(ctx, &instantLink{confirms: make(chan []Confirm, 1024)}); err != nil || f.Len() > 0 {
		b.Fatalf("%d left: %v", f.Len(), err)
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "messages/s")
}
