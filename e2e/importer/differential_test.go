package importer

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

// scenario is a bridge's config, and the topics that the script publishes on at the site and at the upstream.
// Those that are unqueued take a line of QoS 0.
type scenario struct{ lines, local, remote, unqueued string }

var scenarios = map[string]scenario{
	"site bridge": {`queue_qos0_messages true
max_inflight_messages 5
sys_interval 1
connection cloud
addresses %[1]s
remote_clientid site1
notifications true
topic up/# out 1
topic up/alarm out 1
topic tele/# out 0
topic state/# in 1
topic broker/uptime out 0 $SYS/ site1/`, "up/a up/alarm tele/t other", "state/a state/b unread", ""},

	"overlapping prefixes": {`connection cloud
address %[1]s
notification_topic site1/link
topic up/# out 0
topic up/+/alarm out 1 "" urgent/
topic up/a/# out 1 "" a/
topic cmd/# in 1 plant/ site1/
topic site1/cmd/stop in 1
topic "" in 1 clock time/now`, "up/x up/a/alarm up/b/alarm up/a/t", "site1/cmd/go site1/cmd/stop time/now", "up/x"},

	"both ways": {`connection cloud
address %[1]s
topic shared/# both 1`, "shared/a shared/b", "shared/c shared/d", ""},

	"both ways on MQTT 5": {`connection cloud
address %[1]s
bridge_protocol_version mqttv50
topic shared/# both 2 "" site1/`, "shared/a shared/b", "site1/shared/c site1/shared/d", ""},

	"topic without QoS": {`connection cloud
address %[1]s
notifications false
topic tele/# out "" ""
topic cmd/# in site/`, "tele/a tele/b", "cmd/a cmd/b", "tele/a tele/b cmd/a cmd/b"},

	"no retain": {`connection cloud
address %[1]s
notifications false
bridge_outgoing_retain false
topic up/# out 1
topic cmd/# in 1`, "up/a up/b", "cmd/a cmd/b", ""},
}

// outcome counts what was seen, as "side kind topic payload".
type outcome struct {
	mu   sync.Mutex
	seen map[string]int
}

func (o *outcome) recorder(side, kind string) func(*paho.Publish) {
	return func(m *paho.Publish) {
		payload := string(m.Payload)
		switch {
		case strings.HasPrefix(m.Topic, "probe/"), kind == "retained" && !m.Retain:
			return
		case strings.HasPrefix(side, "site") && m.Topic == "site1/link": // the import says that local clients no longer get this
			return
		case strings.HasSuffix(m.Topic, "/uptime"):
			payload = "some"
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		o.seen[strings.Join([]string{side, kind, m.Topic, payload}, " ")]++
	}
}

// watch subscribes to everything. Its flush returns once all that the broker had for it has come.
func (o *outcome) watch(t *testing.T, address, side, kind string) (flush func()) {
	var flushed atomic.Bool
	record, marker := o.recorder(side, kind), "probe/"+strconv.FormatInt(probes.Add(1), 10)
	client := rig.Connect(t, address, rig.ClientOptions{ID: kind, Persistent: kind == "got", OnMessage: func(m *paho.Publish) {
		if m.Topic == marker {
			flushed.Store(true)
		}
		record(m)
	}})
	if !client.Connack.SessionPresent {
		if client.Subscribe("#", 1); side == "upstream" {
			client.Subscribe("$SYS/broker/connection/#", 1)
		}
	}
	return func() {
		client.Publish(marker, "")
		testenv.Eventually(t, "the watcher's own message", flushed.Load)
		client.Close()
	}
}

// play runs the script on whichever broker serves the site.
func (c scenario) play(s *site) map[string]int {
	t, o := s.t, &outcome{seen: map[string]int{}}
	// publish sends three messages to each topic on both sides. With erase, the last one clears each side's first topic.
	publish := func(phase string, erase bool) {
		for address, topics := range map[string]string{s.node.Address: c.local, s.upstream.Address: c.remote} {
			client := rig.Connect(t, address, rig.ClientOptions{ID: "publisher"})
			for i, topic := range strings.Fields(topics) {
				client.Send(&paho.Publish{Topic: topic, Payload: []byte(phase + "-0")})
				client.Publish(topic, phase+"-1")
				retained := &paho.Publish{Topic: topic, Payload: []byte(phase + "-retained"), QoS: 1, Retain: true}
				if erase && i == 0 {
					retained.Payload = nil
				}
				client.Send(retained)
			}
			client.Close()
		}
	}
	snapshot := func(phase string) {
		o.watch(t, s.node.Address, "site after "+phase, "retained")()
		o.watch(t, s.upstream.Address, "upstream after "+phase, "retained")()
	}
	s.settle()
	flushSite, flushUpstream := o.watch(t, s.node.Address, "site", "got"), o.watch(t, s.upstream.Address, "upstream", "got")
	publish("calm", false)
	publish("change", true)
	s.settle()
	snapshot("calm")

	flushSite() // and it stays away
	s.link.Down()
	publish("outage", false)
	s.restart()
	publish("restarted", false)
	s.link.Up()
	s.settle()
	snapshot("outage")

	flushUpstream()
	s.link.Down()
	s.upstream.Stop() // it forgets its sessions and retained values
	s.upstream.Start()
	flushUpstream = o.watch(t, s.upstream.Address, "upstream", "got")
	s.link.Up()
	s.settle()
	snapshot("amnesia")
	flushUpstream()
	o.watch(t, s.node.Address, "site", "got")()
	o.mu.Lock()
	defer o.mu.Unlock()
	return maps.Clone(o.seen)
}

// The runs mostly wait for reconnects, so they all go at once, whatever -parallel says.
func TestAnImportBehavesAsMosquittoDid(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "mosquitto")
	var runs sync.WaitGroup
	for name, c := range scenarios {
		runs.Go(func() { t.Run(name, c.playBoth) })
	}
	runs.Wait()
}

func (c scenario) playBoth(t *testing.T) {
	lines := "persistence true\n" + c.lines + "\nrestart_timeout 1 2"
	lines = strings.Replace(lines, "addresses", "addresses "+testenv.FreeAddress(t), 1) // the first one is never up
	var want, got map[string]int
	var original sync.WaitGroup
	original.Go(func() {
		t.Run("Mosquitto", func(t *testing.T) {
			s := newSite(t, lines)
			s.startMosquitto()
			want = c.play(s)
		})
	})
	t.Run("Holdfast", func(t *testing.T) {
		s := newSite(t, lines)
		s.importConfig()
		s.node.Start()
		got = c.play(s)
		if letters := s.node.Status().DeadLetters; letters > 0 {
			t.Errorf("%d dead letters", letters)
		}
	})
	if original.Wait(); want != nil && got != nil {
		c.compare(t, want, got)
	}
}

// mayLose is true for QoS 0 in an outage, unless the bridge is told to queue it. The import says that it
// is never queued from one local client for another.
func (c scenario) mayLose(key string) bool {
	words := strings.Fields(key)
	phase, qos, _ := strings.Cut(words[len(words)-1], "-")
	if qos == "1" && slices.Contains(strings.Fields(c.unqueued), words[2]) {
		qos = "0"
	}
	if qos != "0" || phase != "outage" && phase != "restarted" {
		return false
	}
	return !strings.Contains(c.lines, "queue_qos0_messages true") || words[0] == "site" && slices.Contains(strings.Fields(c.local), words[2])
}

// compare lets Holdfast deliver what Mosquitto lost in an outage, on topics that Mosquitto carried. Copies
// are counted only for plain messages on a calm link: a cut repeats what is in flight, and a connection what is retained.
// A retained value may differ by being the newest: on a topic that goes both ways, Mosquitto can put an old one back.
func (c scenario) compare(t *testing.T, want, got map[string]int) {
	topicOf := func(key string) string { return key[:strings.LastIndexByte(key, ' ')] }
	newest := func(key string) string {
		if strings.Contains(key, " after outage ") || strings.Contains(key, " after amnesia ") {
			return topicOf(key) + " restarted-retained"
		}
		return ""
	}
	carried := map[string]bool{}
	for key := range want {
		if carried[topicOf(key)] = true; got[key] == 0 && got[newest(key)] == 0 && !c.mayLose(key) {
			t.Errorf("only Mosquitto has: %s", key)
		}
	}
	for key, copies := range got {
		calm := strings.HasSuffix(key, " calm-0") || strings.HasSuffix(key, " calm-1")
		switch {
		case want[key] == 0 && (calm || !carried[topicOf(key)] || strings.Contains(key, " retained ") && key != newest(key)):
			t.Errorf("only Holdfast has: %s", key)
		case calm && copies > want[key]:
			t.Errorf("%d copies, and %d with Mosquitto: %s", copies, want[key], key)
		}
	}
	t.Logf("%d observations with Mosquitto, %d with Holdfast", len(want), len(got))
}
