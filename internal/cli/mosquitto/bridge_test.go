package mosquitto

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/config"
	"holdfast/router"
)

func describeRoutes(c *config.Config) string {
	var lines []string
	for _, r := range c.Routes {
		lines = append(lines, fmt.Sprintf("%s %s %d-%d %q>%q %v %t", r.From, r.Filter, r.MinQoS, r.QoS, r.StripPrefix, r.AddPrefix, r.Exclude, r.SyncRetained))
	}
	return strings.Join(lines, "\n")
}

func TestEveryLineOfASiteBridgeCarriesOver(t *testing.T) {
	result := importText(t, `listener 21883 127.0.0.1
allow_anonymous true
queue_qos0_messages true
max_inflight_messages 5
connection cloud
addresses a:21884 b # spare
remote_clientid site1
local_clientid here
restart_timeout 30 600
notifications true
topic up/# out 1
topic up/alarm out 1
topic tele/# out 0
topic state/# in 1
topic broker/uptime out 0 $SYS/ site1/
`)
	c := load(t, result)
	s := c.Sessions[0]
	expect(t, fmt.Sprintln(skippedLines(result), c.Warnings, s.FallbackURLs, s.MosquittoLocalClientID, s.Reconnect, s.MaxInflight, s.TryPrivate, s.Keepalive, s.StateTopic),
		"[] [] [mqtt://b:1883] here {30s 10m0s 10m0s} 5 true 1m0s $SYS/broker/connection/site1/state\n")
	expect(t, describeRoutes(c), `cloud state/# 1-1 "">"" [] false
local $SYS/broker/uptime 1-1 "$SYS/">"site1/" [] true
local up/# 1-1 "">"" [] true
local tele/# 1-1 "">"" [] true`)
}

func TestBridgeOptions(t *testing.T) {
	for lines, want := range map[string]string{
		"notifications false": "true true  20 1m0s",
		"notification_topic link\nbridge_outgoing_retain false\ntry_private 0":                  "false false link 20 1m0s",
		"notifications_local_only true\nmax_inflight_messages 0\nkeepalive_interval 1":          "true true  0 5s",
		"notification_topic link\nbridge_protocol_version mqttv50\nmax_inflight_messages 65535": "false true link 0 1m0s",
	} {
		result := importText(t, "connection a\naddress h\ntopic a both\n"+lines)
		c := load(t, result)
		s := c.Sessions[0]
		expect(t, fmt.Sprintln(s.TryPrivate, s.Retain, s.StateTopic, s.MaxInflight, s.Keepalive, skippedLines(result), c.Warnings), want+" [] []\n")
	}
	expect(t, fmt.Sprint(reconnectDelays(&directive{value: "10 # constant"})), "{10s 10s 10s}")
}

func TestAnyWordInThePlaceOfTheQoSIsZero(t *testing.T) {
	result := importText(t, "connection a\naddress h\ntopic tele/# out \"\" \"\"\ntopic cmd/# in site/\ntopic x in # none\ntopic y in 1x a/ # b/\n")
	expect(t, describeRoutes(load(t, result))+skippedLines(result), `a y 0-1 "">"a/" [] false
a cmd/# 0-0 "">"" [] false
a x 0-0 "">"" [] false
local tele/# 0-0 "">"" [] true[]`)
}

// The model is Mosquitto's: one copy, under the first matching line that has a prefix.
func TestOverlappingLinesGiveOneCopyUnderMosquittosTopic(t *testing.T) {
	filters := strings.Fields("# a/# a/+ +/b a/b a/b/# +/+/c a a/b/c +/#")
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		lines := make([]flow, 1+random.IntN(5))
		for i := range lines {
			lines[i] = flow{filter: filters[random.IntN(len(filters))], qos: random.IntN(3), add: []string{"", "p/", "q/"}[random.IntN(3)]}
		}
		routes := oneCopyRoutes(lines, seed%2 == 0)
		for _, topic := range strings.Fields("a b a/b a/c b/b a/b/c b/b/c a/b/d") {
			prefix, qos := "", -1
			for _, f := range lines {
				if router.Match(f.filter, topic) {
					prefix, qos = cmp.Or(prefix, f.add), max(qos, f.qos)
				}
			}
			taken := slices.DeleteFunc(slices.Clone(routes), func(r route) bool {
				return !router.Match(r.Filter, topic) || router.NewFilterList(r.Exclude...).Match(topic)
			})
			if len(taken) != min(qos+1, 1) || qos >= 0 && (taken[0].AddPrefix != prefix || taken[0].QoS < qos) {
				t.Fatalf("lines %v send %s through %+v", lines, topic, taken)
			}
		}
		for _, r := range routes {
			if router.NewFilterList(r.Exclude...).Match(r.Filter) {
				t.Fatalf("lines %v give %+v, which excludes its whole filter", lines, r)
			}
		}
	}
}
