package importer

import (
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
)

func TestValidatePropertiesKeepsControlCharactersFromSubscribers(t *testing.T) {
	t.Parallel()
	upstream := rig.Start(t, "") // the default passes them on
	n := rig.Start(t, `
broker: {validate_properties: true}
sessions: [{name: cloud, url: "`+upstream.URL()+`", client_id: edge}]
routes: [{name: in, from: cloud, filter: t, to: local}]`)
	n.WaitLevel("full")
	subscriber := rig.Connect(t, n.Address, rig.ClientOptions{ID: "subscriber"}).Subscribe("t", 1)
	cloud := rig.Connect(t, upstream.Address, rig.ClientOptions{ID: "cloud"})
	odd := []*paho.PublishProperties{
		{User: paho.UserProperties{{Key: "note", Value: "two\nlines"}}}, {User: paho.UserProperties{{Key: "\t", Value: "v"}}},
		{ContentType: "text\x7f"}, {ResponseTopic: "a\uffff"},
	}
	for _, properties := range odd {
		message := paho.Publish{Topic: "t", QoS: 1, Payload: []byte("odd"), Properties: properties}
		if _, err := rig.Connect(t, n.Address, rig.ClientOptions{ID: "local"}).TrySend(new(message)); err == nil {
			t.Errorf("a local client could publish %+v", properties)
		}
		cloud.Send(&message)
	}
	cloud.Send(&paho.Publish{Topic: "t", QoS: 1, Payload: []byte("fine"), Properties: &paho.PublishProperties{CorrelationData: []byte{0, '\n'}, ContentType: "é"}})
	subscriber.ExpectPayloads("fine")
	if parked := n.Status().DeadLetters; parked != len(odd) {
		t.Errorf("%d dead letters", parked)
	}
	rig.Contains(t, n.MustRun("dlq", "list", "--json"), "validate_properties")
}
