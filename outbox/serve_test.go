package outbox

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"holdfast/router"
)

func TestPipelinesWithinTheWindowAlsoOnResend(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queue("r", numbers(0, 10)...)
		first := f.serve(&fakeLink{window: 4})
		expect(t, "at first", first.payloads(), numbers(0, 4))
		first.reply(Accepted, 0, 2, 2)
		expect(t, "after two confirmations", first.payloads(), numbers(0, 6))
		first.cut()
		if !errors.Is(first.err, errLinkEnded) || f.Len() != 8 {
			t.Fatalf("Serve gave %v and left %d queued", first.err, f.Len())
		}
		expect(t, "on a narrower link", f.serve(&fakeLink{window: 3}).payloads(), []string{"1", "3", "4"})
	})
}

func TestRoutesTakeTurns(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queue("telemetry", numbers(0, 100)...)
		link := f.serve(&fakeLink{window: 2})
		f.queue("alarms", "fire")
		link.reply(Accepted, 0)
		link.reply(Accepted, 1)
		if !slices.Contains(link.payloads(), "fire") {
			t.Fatalf("the alarm waits behind the backlog: %q", link.payloads())
		}
	})
}

func TestSendsAtQoS1WithRewriteRetainAndMark(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		guard := router.NewLoopGuard("edge")
		f.Configure(Settings{LoopGuard: guard})
		route := router.Route{Name: "r", StripPrefix: "plant/", AddPrefix: "site/"}
		f.add(route, router.Message{Topic: "plant/a", QoS: 2, Retain: true})
		link := f.serve(&fakeLink{window: 9})
		m := link.sent()[0]
		if returned, _ := guard.Check(&m, ""); m.Topic != "site/a" || m.QoS != 1 || !m.Retain || !returned {
			t.Fatalf("sent %+v", m)
		}
		f.Configure(Settings{})
		f.add(route, m)
		if properties := link.sent()[1].Properties; len(properties) > 0 {
			t.Fatalf("with marks off it sent the properties %q", properties)
		}
	})
}

func TestPassingRefusalIsRetriedInOrderAndHoldsUpNoOtherRoute(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queue("r", "a", "b", "c")
		quotaEnds := time.Now().Add(time.Hour)
		var accepted []string
		link := f.serve(&fakeLink{window: 9, onMessage: func(l *fakeLink, token uint64, payload string) {
			if payload != "other" && time.Now().Before(quotaEnds) {
				l.answer(token, Retry)
				return
			}
			accepted = append(accepted, payload)
			l.answer(token, Accepted)
		}})
		f.queue("free", "other")
		time.Sleep(time.Minute)
		f.expectTrouble("publish_refused")
		if sent := len(link.sent()); sent > 25 {
			t.Fatalf("sent %d messages in a minute of refusals", sent)
		}
		time.Sleep(time.Hour)
		link.stop()
		expect(t, "accepted", accepted, []string{"other", "a", "b", "c"})
		f.expectLetters()
		f.expectTrouble("")
	})
}

func TestWhatOvertakesARefusedMessageFollowsItAgain(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queue("r", "off", "on", "off again")
		link := f.serve(&fakeLink{window: 9})
		link.reply(Accepted, 0)
		link.reply(Retry, 1)
		link.reply(Accepted, 2)
		time.Sleep(time.Second)
		link.reply(Accepted, 3)
		expect(t, "sent", link.payloads(), []string{"off", "on", "off again", "on", "off again"})
		link.reply(Accepted, 4)
		f.expectFate(Delivered, 3)
	})
}

func TestUndeliverableMessagesAreParkedAndTheQueueMovesOn(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queue("r", "a", "enormous", "no")
		f.add(router.Route{Name: "r", StripPrefix: "t"}, router.Message{Topic: "t", Payload: []byte("bare"), QoS: 1})
		f.queue("r", "b")
		link := f.serve(&fakeLink{window: 9, maxBytes: 4})
		link.reply(Refused, 1)
		link.reply(Accepted, 0, 2)
		f.expectLetters("too_large:enormous", "invalid_topic:bare", "refused:no")
		f.expectFate(Delivered, 2)
		f.expectFate(Parked, 3)
		if f.Len() != 0 {
			t.Fatalf("%d left", f.Len())
		}
	})
}

func TestFullDeadLettersNeitherLoseNorBlock(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.letters.SetBudgets(Budgets{MaxBytes: 1})
		f.queue("r", "enormous", "a")
		link := f.serve(&fakeLink{window: 9, maxBytes: 4, onMessage: acceptAll})
		expect(t, "sent", link.payloads(), []string{"a"})
		f.expectTrouble("dead_letters_full")
		f.letters.SetBudgets(Budgets{})
		time.Sleep(2 * retryParkInterval)
		f.expectLetters("too_large:enormous")
		f.expectTrouble("")
	})
}

func TestOneWithheldConfirmationIsAStall(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.Configure(Settings{ConfirmTimeout: 30 * time.Second})
		f.queue("r", "withheld")
		link := f.serve(&fakeLink{window: 9, onMessage: func(l *fakeLink, token uint64, payload string) {
			if payload != "withheld" {
				l.answer(token, Accepted)
			}
		}})
		for range 29 {
			time.Sleep(time.Second)
			f.queue("r", "fine")
		}
		f.expectTrouble("")
		if <-link.done; !errors.Is(link.err, ErrStalled) {
			t.Fatalf("Serve gave %v", link.err)
		}
		next := f.serve(&fakeLink{window: 9})
		f.expectTrouble("publish_stalled")
		next.reply(Accepted, 0)
		f.expectTrouble("")
	})
}

func TestSlowOrBlockedLinkIsKept(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.Configure(Settings{ConfirmTimeout: 30 * time.Second})
		f.queue("r", numbers(0, 5)...)
		link := f.serve(&fakeLink{window: 9})
		for position := range 4 {
			time.Sleep(20 * time.Second)
			link.reply(Accepted, position)
		}
		link.mu.Lock()
		link.blocked = "low on memory"
		link.mu.Unlock()
		time.Sleep(time.Hour)
		link.reply(Accepted, 4)
		f.expectFate(Delivered, 5)
	})
}

func TestLargeMessageCrossesASlowLinkInTheEnd(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.Configure(Settings{ConfirmTimeout: 30 * time.Second})
		f.queue("r", strings.Repeat("x", 1<<20))
		f.reconnect(6, func() *fakeLink {
			return &fakeLink{window: 9, onMessage: func(l *fakeLink, token uint64, _ string) {
				time.AfterFunc(5*time.Minute, func() { l.answer(token, Accepted) })
			}}
		}, forADay)
		f.expectFate(Delivered, 1)
	})
}

func TestStopSettlesWhatIsInFlight(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queue("r", "a", "b")
		link := f.serve(&fakeLink{window: 1})
		link.cancel()
		time.Sleep(settleTimeout / 2)
		link.reply(Accepted, 0)
		if <-link.done; link.err != nil || f.Len() != 1 || len(link.sent()) != 1 {
			t.Fatalf("Serve gave %v, sent %d and left %d", link.err, len(link.sent()), f.Len())
		}
	})
}

func TestNoSecondHoldsMoreThanThePublishRate(t *testing.T) {
	for _, rate := range []int{1, 10, 500} {
		simulate(t, func(t *testing.T, f *fixture) {
			f.Configure(Settings{MaxPublishRate: float64(rate)})
			f.queue("r", numbers(0, 4*rate)...)
			var times []time.Time
			link := f.serve(&fakeLink{window: 1000, onMessage: func(l *fakeLink, token uint64, _ string) {
				times = append(times, time.Now())
				l.answer(token, Accepted)
			}})
			time.Sleep(4200 * time.Millisecond)
			link.stop()
			f.expectFate(Delivered, 4*rate)
			for i := rate; i < len(times); i++ {
				if gap := times[i].Sub(times[i-rate]); gap < time.Second {
					t.Fatalf("%d messages within %s", rate+1, gap)
				}
			}
		})
	}
}

func TestQoS0KeepsItsPlaceAndNeedsALink(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		loose := func(payload string) {
			f.add(router.Route{Name: "r"}, router.Message{Topic: "t", Payload: []byte(payload)})
		}
		loose("while down")
		f.expectFate(LinkDown, 1)
		f.queue("r", "a", "b")
		link := f.serve(&fakeLink{window: 1})
		loose("c")
		f.queue("r", "d")
		loose("e")
		link.reply(Accepted, 0)
		link.reply(Accepted, 1)
		expect(t, "sent", link.payloads(), []string{"a", "b", "c", "d"})
		link.cut()
		f.expectFate(LinkDown, 2)
		expect(t, "sent again", f.serve(&fakeLink{window: 9}).payloads(), []string{"d"})
	})
}

func TestWaitingQoS0IsBounded(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.serve(&fakeLink{window: 0})
		for range 5 {
			f.add(router.Route{Name: "r"}, router.Message{Topic: "t", Payload: make([]byte, maxQoS0Bytes/4)})
		}
		f.expectFate(Overflowed, 2)
	})
}

func TestExpiredMessagesAreNeverSent(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.lane("r").SetLimits(Limits{MessageTTL: time.Minute})
		f.queue("r", "sent once", "swept")
		f.serve(&fakeLink{window: 1}).cut()
		time.Sleep(time.Minute)
		if err := f.Expire(time.Now()); err != nil {
			t.Fatal(err)
		}
		f.expectFate(Expired, 1)
		f.add(router.Route{Name: "r"}, router.Message{Topic: "t", QoS: 1, ExpiresUnixMs: time.Now().UnixMilli() + 1000})
		f.queue("r", "fresh")
		time.Sleep(time.Second)
		expect(t, "sent", f.serve(&fakeLink{window: 9}).payloads(), []string{"fresh"})
		f.expectFate(Expired, 3)
	})
}

func TestDropOldestSparesOnlyWhatIsInFlight(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queue("r", "0")
		lane := f.lane("r")
		lane.SetLimits(Limits{MaxBytes: 3 * lane.Bytes(), Overflow: DropOldest})
		link := f.serve(&fakeLink{window: 1})
		f.queue("r", numbers(1, 5)...)
		link.cut()
		link = f.serve(&fakeLink{window: 9})
		expect(t, "kept with the link up", link.payloads(), []string{"0", "3", "4"})
		link.stop()
		f.queue("r", "5", "6")
		expect(t, "kept with the link down", f.serve(&fakeLink{window: 9}).payloads(), []string{"4", "5", "6"})
		f.expectFate(Overflowed, 4)
	})
}

func TestWaitSettledNeedsEveryEarlierMessage(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.queue("r", "a", "b")
		lane, settled := f.lane("r"), make(chan error, 1)
		end := lane.End()
		go func() { settled <- lane.WaitSettled(context.Background(), end) }()
		f.queue("r", "later")
		link := f.serve(&fakeLink{window: 9})
		if link.reply(Accepted, 1); len(settled) > 0 {
			t.Fatal("settled while the first message was unconfirmed")
		}
		link.reply(Accepted, 0)
		if synctest.Wait(); len(settled) == 0 || <-settled != nil {
			t.Fatal("not settled")
		}
	})
}

func TestAbandonParksWhatFitsAndKeepsTheRest(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		large := strings.Repeat("x", 2000)
		f.queue("r", "a", large)
		f.letters.SetBudgets(Budgets{MaxBytes: 1000})
		if moved, err := f.Abandon(t.Context()); moved != 1 || !errors.Is(err, ErrDeadLettersFull) || f.Len() != 1 {
			t.Fatalf("moved %d and left %d: %v", moved, f.Len(), err)
		}
		f.letters.SetBudgets(Budgets{})
		if moved, err := f.Abandon(t.Context()); moved != 1 || err != nil {
			t.Fatalf("moved %d: %v", moved, err)
		}
		f.expectLetters("abandoned:a", "abandoned:"+large)
	})
}

func TestMessageThatIsNeverSentOnAHealthyLinkIsAStall(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.Configure(Settings{ConfirmTimeout: time.Minute})
		lane := f.lane("a")
		link := f.serve(&fakeLink{window: 10, onMessage: acceptAll})
		lane.queue.OnAppend(nil)
		f.queue("a", "skipped", "overtakes")
		lane.sending.next++ // as a fault would, while the sender sleeps
		f.signal()
		time.Sleep(time.Minute + time.Second)
		synctest.Wait()
		f.expectTrouble("publish_stalled")
		if <-link.done; !errors.Is(link.err, ErrStalled) {
			t.Fatalf("Serve returned %v, want a stall", link.err)
		}
		f.serve(&fakeLink{window: 10, onMessage: acceptAll})
		f.expectFate(Delivered, 2)
		f.expectTrouble("")
	})
}
