package archive_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestOffAddsNothing(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "")
	client := connect(t, node).Subscribe("a", 1)
	client.Send(message("a", "x", "ulid", "mine"))
	if users := client.WaitMessages(1)[0].Properties.User; fmt.Sprint(users) != "[{ulid mine}]" {
		t.Errorf("user properties are %v", users)
	}
	if _, err := os.Stat(node.Path("data", "archive.db")); err == nil || node.Metric("holdfast_archive_enabled") != 0 {
		t.Error("there is an archive")
	}
	if result := node.Run("archive", "list"); result.Code != 1 || !strings.Contains(result.Stderr, "archive.enabled") {
		t.Errorf("%+v", result)
	}
}

func TestRowsHaveTheULIDsThatSubscribersSaw(t *testing.T) {
	t.Parallel()
	node := rig.Start(t, "archive: {enabled: true, exclude_topics: ['debug/#'], exclude_headers: [secret]}")
	subscriber, publisher := connect(t, node).Subscribe("#", 2), connect(t, node)
	publisher.Send(retained("plant/temp", "21.5", "tag", "a", "secret", "s", "tag", "b", "unit", "°C"))
	publisher.Send(&paho.Publish{Topic: "plant/photo", Payload: []byte{0xff, 0, 1}, QoS: 2})
	publisher.Send(message("debug/x", "excluded"))
	first := ulidOf(subscriber.WaitMessages(3)[0])
	publisher.Send(&paho.Publish{Topic: "plant/temp", Payload: []byte("forged"), Properties: message("", "", "ulid", first).Properties})

	seen := subscriber.WaitMessages(4)
	for i := 1; i < len(seen); i++ {
		if ulidOf(seen[i]) <= ulidOf(seen[i-1]) || len(seen[i].Properties.User.GetAll("ulid")) != 1 {
			t.Errorf("%v follows %v", seen[i].Properties.User, seen[i-1].Properties.User)
		}
	}
	if seen[0].Properties.User.Get("secret") != "s" || seen[3].Properties.User.Get("origin_ulid") != first {
		t.Errorf("subscribers saw %v and %v", seen[0].Properties.User, seen[3].Properties.User)
	}
	expect(t, node, "SELECT ulid, topic, quote(payload), retain, qos, headers FROM msg ORDER BY ulid",
		first+`|plant/temp|'21.5'|1|1|{"tag":["a","b"],"unit":"°C"}`,
		ulidOf(seen[1])+`|plant/photo|X'FF0001'|0|2|`,
		ulidOf(seen[3])+`|plant/temp|'forged'|0|0|{"origin_ulid":"`+first+`"}`)
	if late := connect(t, node).Subscribe("plant/temp", 1).WaitMessages(1); ulidOf(late[0]) != first {
		t.Errorf("the retained copy has the ULID %s, want %s", ulidOf(late[0]), first)
	}

	node.Reload("archive: {enabled: true, exclude_headers: ['#']}")
	publisher.Send(message("debug/x", "now kept", "k", "v"))
	expect(t, node, "SELECT payload, quote(headers) FROM msg WHERE topic = 'debug/x'", "now kept|NULL")
}

func bridgeConfig(url, from, to string) string {
	return fmt.Sprintf(`%s
sessions: [{name: up, url: %q, client_id: edge}]
routes: [{name: all, from: %s, filter: "plant/#", to: %s}]`, enabled, url, from, to)
}

func TestMessagesFromMosquittoAreArchived(t *testing.T) {
	t.Parallel()
	upstream := testenv.StartMosquitto(t)
	node := rig.Start(t, bridgeConfig(upstream.URL(), "up", "local"))
	node.WaitLevel(api.LevelFull)
	subscriber := connect(t, node).Subscribe("plant/#", 1)
	rig.Connect(t, upstream.Address, rig.ClientOptions{}).Send(message("plant/a", "from above", "ulid", "theirs"))
	id := ulidOf(subscriber.WaitMessages(1)[0])

	old := exec.Command(testenv.Program(t, "mosquitto_pub"), "-V", "311", "-q", "1", "-L", node.URL()+"/unheard", "-m", "from 3.1.1")
	if result := rig.Finish(t, old); result.Code != 0 {
		t.Fatal(result.Output())
	}
	expectPayloads(t, node, "from above", "from 3.1.1")
	expect(t, node, "SELECT ulid FROM msg WHERE headers ->> 'origin_ulid' = 'theirs'", id)
}

func TestDeleteAcrossABridgeRemovesOnlyTheCopy(t *testing.T) {
	t.Parallel()
	centre := rig.Start(t, enabled)
	edge := rig.Start(t, bridgeConfig(centre.URL(), "local", "up"))
	edge.WaitLevel(api.LevelFull)
	atCentre, atEdge := connect(t, centre).Subscribe("plant/#", 1), connect(t, edge).Subscribe("plant/#", 1)
	for _, payload := range []string{"1", "2", "3"} {
		atEdge.Send(retained("plant/a", payload))
	}
	atCentre.WaitMessages(3)
	atCentre.Publish("plant/a", "the centre's own")

	atEdge.Send(retained("plant/a", "", "ulid", ulidOf(atEdge.WaitMessages(3)[0])))
	atEdge.Send(retained("plant/a", ""))
	atCentre.WaitMessages(6)
	expectPayloads(t, edge, "2")
	expectPayloads(t, centre, "2", "3", "the centre's own")
}
