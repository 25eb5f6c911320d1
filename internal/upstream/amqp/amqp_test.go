package amqp

import (
	"context"
	"errors"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"holdfast/internal/config"
	"holdfast/internal/upstream/transport"
	"holdfast/outbox"
	"holdfast/router"
)

// What needs a real RabbitMQ is in e2e/rabbitmq.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPropertiesThatAMQPHasNoFieldFor(t *testing.T) {
	properties := router.Properties("\x09\x00\x01\xff"+"\x08\x00\x03r/1").WithUser("BCC", "x").WithUser(sequenceHeader, "7")
	key, content, err := convert(&router.Message{Topic: "/a.b/c", Properties: properties}, limits{}, time.Now())
	want := amqp091.Table{correlationDataHeader: []byte{0xff}, responseTopicHeader: "r/1", "x-mqtt-BCC": "x", "x-mqtt-" + sequenceHeader: "7"}
	if err != nil || key != ".a.b.c" || !reflect.DeepEqual(content.Headers, want) || content.Headers.Validate() != nil {
		t.Errorf("got %q, %v, %v", key, content.Headers, err)
	}
}

func TestExpirationIsWhatIsLeft(t *testing.T) {
	for expiresUnixMs, want := range map[int64]string{0: "", 500: "1", 3500: "2500", 1 << 42: ""} {
		_, content, _ := convert(&router.Message{Topic: "t", ExpiresUnixMs: expiresUnixMs}, limits{}, time.UnixMilli(1000))
		if content.Expiration != want {
			t.Errorf("expiry at %d ms: got %q, want %q", expiresUnixMs, content.Expiration, want)
		}
	}
}

func TestWhatAMQPCannotCarryIsRefused(t *testing.T) {
	long := strings.Repeat("x", 256)
	for _, c := range []struct {
		message router.Message
		limit   limits
		reason  string
	}{
		{router.Message{Topic: long}, limits{}, outbox.ReasonInvalidTopic},
		{router.Message{Topic: "\xff"}, limits{}, outbox.ReasonInvalidTopic},
		{router.Message{Topic: "t", Payload: []byte(long)}, limits{messageBytes: 256}, outbox.ReasonTooLarge},
		{router.Message{Topic: "t", Properties: router.Properties(nil).WithUser(long, "")}, limits{}, outbox.ReasonTooLarge},
		{router.Message{Topic: "t", Properties: router.Properties(nil).WithUser("k", strings.Repeat(long, 16))}, limits{frameBytes: 4096}, outbox.ReasonTooLarge},
	} {
		_, _, err := convert(&c.message, c.limit, time.Now())
		if refusal, ok := errors.AsType[*outbox.Refusal](err); !ok || refusal.Reason != c.reason {
			t.Errorf("got %v, want %s", err, c.reason)
		}
	}
}

func TestOnlyAnObjectionBlamesAMessage(t *testing.T) {
	closedWith := func(code int, reason string) error { return &amqp091.Error{Code: code, Reason: reason, Server: true} }
	for _, c := range []struct {
		cause  error
		want   outbox.Outcome
		judged bool
	}{
		{amqp091.ErrClosed, outbox.Retry, true},
		{closedWith(320, "CONNECTION_FORCED - shutdown"), outbox.Retry, true},
		{closedWith(404, "NOT_FOUND - no exchange"), outbox.Retry, true},
		{closedWith(403, "ACCESS_REFUSED - access to exchange 'x' refused"), outbox.Retry, true},
		{closedWith(406, "PRECONDITION_FAILED - message size 100 is larger than configured max size 50"), outbox.Refused, true},
		{closedWith(406, "PRECONDITION_FAILED - message size 1000 is larger than configured max size 500"), outbox.Retry, true},
		{closedWith(403, "ACCESS_REFUSED - access to topic 'a.b' refused"), outbox.Retry, false},
	} {
		if got, judged := resultAfterClose(published{bodyBytes: 100}, c.cause); got.Outcome != c.want || judged != c.judged {
			t.Errorf("%v: got %+v, %v", c.cause, got, judged)
		}
	}
}

func TestWriteThatTimesOutBlamesNoMessage(t *testing.T) {
	for cause, want := range map[error]bool{
		&amqp091.Error{Code: amqp091.FrameError, Reason: "write: i/o timeout"}: true,
		&amqp091.Error{Code: amqp091.ConnectionForced, Server: true}:           true,
		&amqp091.Error{Code: amqp091.PreconditionFailed, Server: true}:         false,
	} {
		c := &Conn{}
		c.ctx, c.cancel = context.WithCancelCause(t.Context())
		if c.end(cause); c.Blameless() != want {
			t.Errorf("%v: blameless is %v", cause, !want)
		}
	}
}

func TestCancelEndsADialThatGetsNoAnswer(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := Dial(ctx, config.Session{URL: "amqp://" + silent.Addr().String()}, transport.Dialer{}, nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
