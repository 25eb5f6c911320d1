package link

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"holdfast/internal/mqtt"
	"holdfast/internal/testenv"
	"holdfast/outbox"
	"holdfast/router"
)

func TestEveryTransport(t *testing.T) {
	t.Parallel()
	authority := testenv.NewAuthority(t)
	server := authority.Issue("broker")
	secure := fmt.Sprintf("cafile %s\ncertfile %s\nkeyfile %s\nrequire_certificate true\n", authority.File, server.CertFile, server.KeyFile)
	const webSocket = "socket_domain ipv4\nprotocol websockets\n"
	var listeners, urls []string
	for scheme, settings := range map[string]string{"mqtts": secure, "ws": webSocket, "wss": webSocket + secure} {
		address := testenv.FreeAddress(t)
		urls = append(urls, scheme+"://"+address+"/mqtt")
		listeners = append(listeners, "listener "+testenv.Port(address)+" 127.0.0.1\n"+settings)
	}
	broker := testenv.StartMosquitto(t, listeners...)
	broker.Await("every listener", func() bool { return strings.Contains(broker.Output.String(), " running") })

	clientTLS := authority.ClientTLS(authority.Issue("edge"))
	clientTLS.ServerName = ""
	large := strings.Repeat("x", 10000) // Mosquitto 2.0.11 reads a WebSocket at 4 KiB per 100 ms
	for _, url := range append(urls, broker.URL()) {
		for _, v := range []mqtt.Version{mqtt.V5, mqtt.V311} {
			t.Run(url[:strings.Index(url, ":")]+" "+v.String(), func(t *testing.T) {
				c := connect(t, Options{URL: url, TLS: clientTLS, Version: v, ClientID: "edge", CleanStart: true})
				c.subscribe(Subscription{Filter: "t", QoS: 1})
				c.publish(message("t", "small", 1))
				c.publish(message("t", large, 1))
				must(t, c.Ack(acks(c.expect("small", large))))
				must(t, c.Disconnect(t.Context(), Goodbye{}))
			})
		}
		if !strings.HasPrefix(url, "mqtts:") && !strings.HasPrefix(url, "wss:") {
			continue
		}
		_, err := Dial(t.Context(), Options{URL: url, TLS: testenv.NewAuthority(t).ClientTLS()})
		if err == nil || !strings.Contains(err.Error(), "unknown authority") {
			t.Errorf("%s with another authority: %v", url, err)
		}
	}
}

func TestDisconnectKeepsAcksAndLeavesTheRestForReplay(t *testing.T) {
	eachVersion(t, func(t *testing.T, v mqtt.Version) {
		o := Options{URL: testenv.StartMosquitto(t).URL(), Version: v, ClientID: "edge", SessionExpiry: time.Hour}
		first := connect(t, o)
		first.subscribe(Subscription{Filter: "t", QoS: 1})
		var numbers []string
		for i := range 500 {
			numbers = append(numbers, strconv.Itoa(i))
			must(t, first.Send(uint64(i), message("t", numbers[i], 1)))
		}
		must(t, first.Flush())
		old := acks(first.expect(numbers...))
		if first.Ack(old[1:]) == nil {
			t.Fatal("acknowledged out of order")
		}
		must(t, first.Ack(old[:498]))
		must(t, first.Disconnect(t.Context(), Goodbye{}))
		if !errors.Is(first.Err(), ErrClosed) || first.Ack(old[498:]) == nil {
			t.Fatalf("after Disconnect: %v", first.Err())
		}

		second := connect(t, o)
		replayed := second.expect("498", "499")
		if first.Granted().SessionPresent || !second.Granted().SessionPresent || !replayed[0].Dup {
			t.Error("want a resumed session and a duplicate")
		}
		if err := second.Ack(old[:1]); !errors.Is(err, errWrongConnection) {
			t.Errorf("an old connection's acknowledgement: %v", err)
		}
	})
}

func TestSubscriptionOptionsAndProperties(t *testing.T) {
	t.Parallel()
	url := testenv.StartMosquitto(t).URL()
	c, other := connect(t, Options{URL: url, ClientID: "edge"}), connect(t, Options{URL: url, ClientID: "other"})
	retained := &router.Message{Topic: "a", Payload: []byte("kept"), QoS: 1, Retain: true,
		Properties: router.Properties(nil).WithUser("k", "v"), ExpiresUnixMs: time.Now().Add(time.Hour).UnixMilli()}
	other.publish(retained)
	for range 2 { // the second must not bring the retained message again
		c.subscribe(Subscription{Filter: "a", QoS: 1, ID: 7, NoLocal: true})
	}
	c.subscribe(Subscription{Filter: "$share/g/b", QoS: 1, ID: 8, NoLocal: true})
	c.publish(message("a", "our own", 1))
	other.publish(retained)
	other.publish(message("b", "shared", 1))

	got := c.expect("kept", "kept", "shared")
	live := got[1].Message
	if value, _ := live.Properties.User("k"); value != "v" || !live.Retain || live.ExpiresUnixMs <= live.ArrivedUnixMs {
		t.Errorf("lost something of %+v", live)
	}
	if ids := slices.Concat(got[1].SubscriptionIDs, got[2].SubscriptionIDs); !slices.Equal(ids, []uint32{7, 8}) {
		t.Errorf("identifiers %v", ids)
	}
	for filter, want := range map[string]mqtt.Reason{"b": mqtt.NoSubscriptionExisted, "$share/g/b": mqtt.Success} {
		if code, err := c.Unsubscribe(t.Context(), filter); code != want || err != nil {
			t.Errorf("unsubscribe from %s: %s, %v", filter, code, err)
		}
	}
}

func TestConcurrentRequestsGetTheirOwnAnswers(t *testing.T) {
	eachVersion(t, func(t *testing.T, v mqtt.Version) {
		c := connect(t, Options{URL: testenv.StartMosquitto(t).URL(), Version: v, ClientID: "edge"})
		var requests sync.WaitGroup
		for i := range 300 {
			requests.Go(func() {
				filter, qos := strconv.Itoa(i), byte(i%3)
				granted, err := c.Subscribe(t.Context(), Subscription{Filter: filter, QoS: qos})
				err = errors.Join(err, c.Publish(t.Context(), message("other", "", 1)))
				removed, unsubscribeErr := c.Unsubscribe(t.Context(), filter)
				if err = errors.Join(err, unsubscribeErr); err != nil || granted != mqtt.Reason(qos) || removed != mqtt.Success {
					t.Errorf("%s: %s, %s, %v", filter, granted, removed, err)
				}
			})
		}
		requests.Wait()
	})
}

func TestConnackLimitsAreHonoured(t *testing.T) {
	t.Parallel()
	broker := testenv.StartMosquitto(t, "max_qos 0", "retain_available false", "max_packet_size 100", "max_keepalive 20", "max_inflight_messages 5")
	c := connect(t, Options{URL: broker.URL(), ClientID: "edge", KeepAlive: time.Minute, MaxSendBytes: 200})
	if g := c.Granted(); g.MaxQoS != 0 || g.Retain || g.MaxPacketBytes != 100 || g.KeepAlive != 20*time.Second || c.Window() != 5 {
		t.Fatalf("granted %+v", g)
	}
	c.subscribe(Subscription{Filter: "t"})
	fits := strings.Repeat("x", 94)
	for reason, m := range map[string]*router.Message{outbox.ReasonTooLarge: message("t", fits+"x", 1), outbox.ReasonInvalidTopic: message("\xff", "", 1)} {
		if refusal, ok := errors.AsType[*outbox.Refusal](c.Send(1, m)); !ok || refusal.Reason != reason {
			t.Errorf("got %v, want %s", refusal, reason)
		}
	}
	must(t, c.Send(2, message("t", "unconfirmed", 0)))
	must(t, c.Send(3, &router.Message{Topic: "t", Payload: []byte(fits), QoS: 2, Retain: true}))
	must(t, c.Flush())
	c.expect("unconfirmed", fits)
	if confirms := c.takeConfirms(1); !slices.Equal(confirms, []outbox.Confirm{{Token: 3}}) {
		t.Errorf("confirms %v", confirms)
	}
}

func TestOversizeDeliveryArrivesWholeAndMarked(t *testing.T) {
	t.Parallel()
	c := connect(t, Options{URL: testenv.StartMosquitto(t).URL(), ClientID: "edge", MaxReceiveBytes: 100})
	c.subscribe(Subscription{Filter: "t", QoS: 1})
	large := strings.Repeat("x", 100)
	c.publish(message("t", large, 1))
	c.publish(message("t", "small", 1))
	if got := c.expect(large, "small"); !got[0].Oversize || got[1].Oversize {
		t.Errorf("marked %v and %v", got[0].Oversize, got[1].Oversize)
	}
}

func TestRefusedLogin(t *testing.T) {
	eachVersion(t, func(t *testing.T, v mqtt.Version) {
		broker := testenv.StartMosquitto(t, "allow_anonymous false")
		_, err := Dial(t.Context(), Options{URL: broker.URL(), Version: v, ClientID: "edge", Username: "u", Password: "secret"})
		if refusal, ok := errors.AsType[*BrokerError](err); !ok || refusal.Packet != mqtt.CONNACK || refusal.Reason != mqtt.NotAuthorized {
			t.Errorf("got %v", err)
		}
	})
}

func TestWillIsPublishedUnlessWeLeaveCleanly(t *testing.T) {
	eachVersion(t, func(t *testing.T, v mqtt.Version) {
		url := testenv.StartMosquitto(t).URL()
		watcher := connect(t, Options{URL: url, ClientID: "watcher"})
		watcher.subscribe(Subscription{Filter: "state", QoS: 1})
		join := func(id string) *Conn {
			return dial(t, Options{URL: url, Version: v, ClientID: id, CleanStart: true, Will: message("state", id, 1)})
		}
		must(t, join("clean").Disconnect(t.Context(), Goodbye{}))
		must(t, join("asked").Disconnect(t.Context(), Goodbye{WithWill: true}))
		watcher.expect("asked")
		join("dropped").Close()
		watcher.expect("dropped")
	})
}

func TestGoodbyeCanEndTheSession(t *testing.T) {
	t.Parallel()
	o := Options{URL: testenv.StartMosquitto(t).URL(), ClientID: "edge", SessionExpiry: time.Hour}
	must(t, dial(t, o).Disconnect(t.Context(), Goodbye{ExpireSession: true}))
	if dial(t, o).Granted().SessionPresent {
		t.Error("the session is still there")
	}
}
