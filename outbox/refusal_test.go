package outbox

import (
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/router"
)

// unclearRefusals are the ways of refusing that a bad message and a busy broker share.
var unclearRefusals = map[string]verdict{
	"disconnect":             {hangUp: true, complaint: "0x97 quota exceeded"},
	"puback, then a hang-up": {outcome: Failed, hangUp: true},
	"puback":                 {outcome: Failed},
}

func eachUnclearRefusal(t *testing.T, test func(*testing.T, *fixture, verdict)) {
	for name, v := range unclearRefusals {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fixture) { test(t, f, v) })
		})
	}
}

func refusingBad(t *testing.T, v verdict) *broker {
	return &broker{t: t, window: 20, oneWay: time.Millisecond, judge: func(_ *wire, m *router.Message) verdict {
		return map[bool]verdict{true: v}[strings.HasPrefix(string(m.Payload), "bad")]
	}}
}

func expectAllArrived(t *testing.T, b *broker, want []string) {
	t.Helper()
	expect(t, "delivered", slices.Sorted(slices.Values(firsts(b.payloads()))), slices.Sorted(slices.Values(want)))
}

func TestBadMessageIsParkedOnceOthersGetThrough(t *testing.T) {
	for name, queued := range map[string]map[string][]string{
		"in one route":   {"a": slices.Concat(numbers(0, 3), []string{"bad 1"}, numbers(3, 40))},
		"several":        {"a": slices.Concat([]string{"bad 1", "bad 2", "bad 3"}, numbers(0, 40))},
		"in two routes":  {"a": slices.Concat([]string{"bad 1"}, numbers(0, 20)), "b": slices.Concat([]string{"bad 2"}, numbers(20, 40))},
		"with one other": {"a": {"bad 1", "0"}},
	} {
		t.Run(name, func(t *testing.T) {
			eachUnclearRefusal(t, func(t *testing.T, f *fixture, v verdict) {
				var good []string
				bad := 0
				for route, payloads := range queued {
					f.queue(route, payloads...)
					for _, payload := range payloads {
						if strings.HasPrefix(payload, "bad") {
							bad++
						} else {
							good = append(good, payload)
						}
					}
				}
				b := refusingBad(t, v)
				f.drain(b, time.Duration(bad)*20*time.Second)
				expectAllArrived(t, b, good)
				f.expectFate(Parked, bad)
				f.expectTrouble("")
			})
		})
	}
}

func TestBadMessageAloneIsNamedAndHoldsUpNothing(t *testing.T) {
	eachUnclearRefusal(t, func(t *testing.T, f *fixture, v verdict) {
		f.add(router.Route{Name: "a"}, router.Message{Topic: "odd/topic", Payload: []byte("bad"), QoS: 1})
		b := refusingBad(t, v)
		if connections := f.drain(b, 10*time.Minute); connections > 35 {
			t.Errorf("%d connections in 10 minutes", connections)
		}
		w := f.connect(b)
		time.Sleep(time.Second)
		if _, advice := f.Trouble(); !strings.Contains(advice, "odd/topic") {
			t.Fatalf("the advice is %q", advice)
		}
		w.cut()
		f.expectLetters()
		for _, payload := range numbers(0, 12) {
			f.queue("b", payload)
			f.drain(b, 15*time.Second)
		}
		expectAllArrived(t, b, numbers(0, 12))
		f.expectFate(Parked, 1)
	})
}

func TestBadMessageOfAnExactlyOnceRouteCostsNoCopy(t *testing.T) {
	eachUnclearRefusal(t, func(t *testing.T, f *fixture, v verdict) {
		f.queueOnce("0")
		b := refusingBad(t, v)
		f.drain(b, time.Second)
		f.queueOnce(slices.Concat([]string{"bad"}, numbers(1, 60))...)
		f.drain(b, time.Minute)
		expect(t, "delivered", slices.Sorted(slices.Values(b.payloads())), slices.Sorted(slices.Values(numbers(0, 60))))
		f.expectFate(Parked, 1)
	})
}

func TestBusyBrokerMakesNoDeadLetter(t *testing.T) {
	for name, takes := range map[string]func(since, sinceLast time.Duration) bool{
		"for ten minutes":     func(since, _ time.Duration) bool { return since > 10*time.Minute },
		"one each 0.3 s":      func(_, sinceLast time.Duration) bool { return sinceLast > 300*time.Millisecond },
		"one each second":     func(_, sinceLast time.Duration) bool { return sinceLast > time.Second },
		"one each 2 s":        func(_, sinceLast time.Duration) bool { return sinceLast > 2*time.Second },
		"one each 7 s":        func(_, sinceLast time.Duration) bool { return sinceLast > 7*time.Second },
		"10 s in each minute": func(since, _ time.Duration) bool { return since%time.Minute > 50*time.Second },
	} {
		t.Run(name, func(t *testing.T) {
			eachUnclearRefusal(t, func(t *testing.T, f *fixture, v verdict) {
				f.queue("a", numbers(0, 20)...)
				f.queue("b", numbers(20, 40)...)
				began, last := time.Now(), time.Now()
				// The answer to what it takes is ahead of the hang-up.
				b := &broker{t: t, window: 1, judge: func(*wire, *router.Message) verdict {
					if !takes(time.Since(began), time.Since(last)) {
						return v
					}
					last = time.Now()
					return verdict{}
				}}
				f.drain(b, time.Hour)
				f.expectLetters()
				expectAllArrived(t, b, numbers(0, 40))
			})
		})
	}
}

func TestMessageThatIsAlwaysPassedOverIsParked(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.Configure(Settings{ConfirmTimeout: 5 * time.Second})
		f.queue("a", "bad")
		b := refusingBad(t, verdict{ignore: true})
		for _, payload := range numbers(0, ignoredToPark) {
			f.expectLetters()
			f.queue("a", payload)
			<-f.connect(b).done
		}
		f.expectLetters("refused:bad")
	})
}
