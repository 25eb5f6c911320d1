package clients

import (
	"context"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/autopaho"
	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"

	"holdfast/internal/testenv"
)

type received struct {
	payload, responseTopic string
	qos                    byte
	retained               bool
}

type inbox chan received

func (in inbox) expect(t *testing.T, want received) {
	t.Helper()
	select {
	case got := <-in:
		if got != want {
			t.Fatalf("got %.40v, want %.40v", got, want)
		}
	case <-time.After(testenv.Patience):
		t.Fatalf("never got %.40v", want)
	}
}

func TestPahoMQTT5(t *testing.T) {
	eachListener(t, func(t *testing.T, e endpoint) {
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		defer cancel()
		server, err := url.Parse(e.url())
		must(t, err)
		in := make(inbox, 8)
		client, err := autopaho.NewConnection(ctx, autopaho.ClientConfig{
			ServerUrls: []*url.URL{server}, TlsCfg: e.tls(), KeepAlive: 30,
			OnConnectError: func(err error) { t.Error(err) },
			ClientConfig: paho.ClientConfig{OnPublishReceived: []func(paho.PublishReceived) (bool, error){
				func(r paho.PublishReceived) (bool, error) {
					in <- received{string(r.Packet.Payload), r.Packet.Properties.ResponseTopic, r.Packet.QoS, r.Packet.Retain}
					return true, nil
				},
			}},
		})
		must(t, err)
		must(t, client.AwaitConnection(ctx))
		publish := func(m received) {
			_, err := client.Publish(ctx, &paho.Publish{
				Topic: topic(t, "a"), Payload: []byte(m.payload), QoS: m.qos, Retain: m.retained,
				Properties: &paho.PublishProperties{ResponseTopic: m.responseTopic},
			})
			must(t, err)
		}

		kept := received{payload: "kept", qos: 1, retained: true}
		publish(kept)
		_, err = client.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: topic(t, "+"), QoS: 2}}})
		must(t, err)
		in.expect(t, kept)
		for qos, payload := range []string{"small", large, ""} {
			m := received{payload: payload, responseTopic: "reply", qos: byte(qos)}
			publish(m)
			in.expect(t, m)
		}
		_, err = client.Unsubscribe(ctx, &paho.Unsubscribe{Topics: []string{topic(t, "+")}})
		must(t, err)
		must(t, client.Disconnect(ctx))
	})
}

func TestPahoMQTT3(t *testing.T) {
	eachListener(t, func(t *testing.T, e endpoint) {
		for _, level := range []uint{3, 4} {
			t.Run(fmt.Sprint("level ", level), func(t *testing.T) { resumeSession(t, e, level) })
		}
	})
}

func resumeSession(t *testing.T, e endpoint, level uint) {
	finish := func(token paho3.Token) {
		t.Helper()
		if !token.WaitTimeout(testenv.Patience) {
			t.Fatal("no answer")
		}
		must(t, token.Error())
	}
	in := make(inbox, 8)
	connect := func(role string) paho3.Client {
		client := paho3.NewClient(paho3.NewClientOptions().AddBroker(e.url()).SetTLSConfig(e.tls()).SetProtocolVersion(level).
			SetClientID(topic(t, role)).SetCleanSession(false).SetAutoReconnect(false).
			SetDefaultPublishHandler(func(_ paho3.Client, m paho3.Message) {
				in <- received{payload: string(m.Payload()), qos: m.Qos(), retained: m.Retained()}
			}))
		finish(client.Connect())
		t.Cleanup(func() { client.Disconnect(1000) })
		return client
	}

	publisher, subscriber := connect("publisher"), connect("subscriber")
	finish(subscriber.Subscribe(topic(t, "#"), 2, nil))
	subscriber.Disconnect(uint(testenv.Patience.Milliseconds()))
	finish(publisher.Publish(topic(t, "a"), 1, false, "while away"))
	connect("subscriber")
	in.expect(t, received{payload: "while away", qos: 1})
	for qos, payload := range []string{"small", large, ""} {
		finish(publisher.Publish(topic(t, "a"), byte(qos), false, payload))
		in.expect(t, received{payload: payload, qos: byte(qos)})
	}
}
