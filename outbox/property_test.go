package outbox

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"
)

// destination models the far end: what it has seen, and what it has settled.
type destination struct {
	t       *testing.T
	link    *fakeLink
	read    int
	pending []int // positions among the link's messages
	routeOf map[string]string
	// unseen holds, per route, the queued payloads that have not arrived yet.
	unseen  map[string][]string
	settled map[string]bool
	// refused holds the payloads that wait to be sent again after a passing refusal.
	refused []string
}

func (d *destination) receive() {
	for sent := d.link.payloads(); d.read < len(sent); d.read++ {
		payload := sent[d.read]
		unseen := d.unseen[d.routeOf[payload]]
		switch position := slices.Index(unseen, payload); {
		case d.settled[payload]:
			d.t.Fatalf("%s was sent again after its confirmation", payload)
		case position > 0:
			d.t.Fatalf("%s overtook %s", payload, unseen[0])
		case position == 0:
			d.unseen[d.routeOf[payload]] = unseen[1:]
		}
		d.pending = append(d.pending, d.read)
		d.refused = slices.DeleteFunc(d.refused, func(refused string) bool { return d.routeOf[refused] == d.routeOf[payload] })
	}
	if len(d.pending) > d.link.window {
		d.t.Fatalf("%d in flight in a window of %d", len(d.pending), d.link.window)
	}
}

func (d *destination) answer(which int, outcome Outcome) {
	position := d.pending[which]
	d.pending = slices.Delete(d.pending, which, which+1)
	payload := d.link.payloads()[position]
	if outcome == Retry {
		d.refused = append(d.refused, payload)
	}
	d.settled[payload] = outcome == Refused || outcome == Accepted && !d.overtakesRefused(payload)
	d.link.reply(outcome, position)
}

func (d *destination) overtakesRefused(payload string) bool {
	step, _ := strconv.Atoi(payload)
	return slices.ContainsFunc(d.refused, func(refused string) bool {
		earlier, _ := strconv.Atoi(refused)
		return d.routeOf[refused] == d.routeOf[payload] && earlier < step
	})
}

func TestEveryMessageIsConfirmedOrParkedWhateverTheLinkDoes(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fixture) { runRandomLink(t, f, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func runRandomLink(t *testing.T, f *fixture, random *rand.Rand) {
	d := &destination{t: t, routeOf: map[string]string{}, unseen: map[string][]string{}, settled: map[string]bool{}}
	d.link = f.serve(&fakeLink{window: 4})
	refused := 0
	for step := range 300 {
		switch roll := random.IntN(20); {
		case roll < 7:
			route, payload := strconv.Itoa(random.IntN(3)), strconv.Itoa(step)
			d.routeOf[payload], d.unseen[route] = route, append(d.unseen[route], payload)
			f.queue(route, payload)
		case roll < 8:
			d.link.cut()
			d.link, d.read, d.pending, d.refused = f.serve(&fakeLink{window: 1 + random.IntN(8)}), 0, nil, nil
		case roll < 10 || len(d.pending) == 0:
			time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
		default:
			outcome := []Outcome{Accepted, Accepted, Accepted, Accepted, Retry, Refused}[random.IntN(6)]
			if d.answer(random.IntN(len(d.pending)), outcome); outcome == Refused {
				refused++
			}
		}
		d.receive()
	}
	for deadline := time.Now().Add(time.Hour); f.Len() > 0 && time.Now().Before(deadline); d.receive() {
		if time.Sleep(time.Second); len(d.pending) > 0 {
			d.answer(0, Accepted)
		}
	}
	for payload := range d.routeOf {
		if !d.settled[payload] {
			t.Fatalf("%s was never settled; %d are queued", payload, f.Len())
		}
	}
	f.expectFate(Parked, refused)
	f.expectFate(Delivered, len(d.routeOf)-refused)
}
