package machine

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// A connection that ends sooner than this counts as a failed attempt. Some
	// brokers show a takeover by another client only as a quick close.
	stableAfter = 2 * time.Second
	// On a fallback address, the first one is checked at intervals between these.
	minReturnInterval, maxReturnInterval = 5 * time.Second, 5 * time.Minute
)

// Backoff bounds the waits between connections. Each doubles from MinDelay.
type Backoff struct{ MinDelay, MaxDelay, MaxRefusedDelay time.Duration }

// redial is where and when to connect next.
type redial struct {
	// address is that of the present connection or the next one; 0 is the session's url.
	address int
	dialAt  time.Time
	// failures counts the waits since the last stable connection, and refusals
	// the refused logins since the last one that was accepted.
	failures, refusals int
	// returns counts the moves back to the first address since it last held a stable connection.
	returns int
	// errs holds the last failure of each address. It is empty while connected.
	errs map[int]error
	// cleaned means that we ourselves ended the broker's session on the last connection.
	cleaned bool
}

// DialNow ends the back-off, and leaves a connection alone.
func (m *Machine) DialNow() {
	m.redial.failures, m.redial.refusals, m.redial.dialAt = 0, 0, time.Time{}
}

// DialFailed reports that Dial gave no connection. The next address is tried at
// once; only the last one is followed by a wait.
func (m *Machine) DialFailed(now time.Time, err error) {
	m.counters.DialFailures++
	m.redial.errs[m.redial.address] = err
	if m.nextAddress(); m.redial.address == 0 {
		m.backOff(now)
	}
}

// LoginRefused is DialFailed for a refusal of the credentials, which costs a
// whole handshake each time and seldom passes by itself.
func (m *Machine) LoginRefused(now time.Time, err error) {
	r, limits := &m.redial, m.settings.Backoff
	m.counters.DialFailures++
	r.errs[r.address] = err
	m.nextAddress()
	// Half the usual jitter keeps the attempts of an hour close to what the limit suggests.
	delay := doubled(limits.MinDelay, r.refusals, limits.MaxRefusedDelay)
	r.dialAt = now.Add((delay + m.options.Jitter(delay)) / 2)
	r.refusals++
}

func (m *Machine) nextAddress() {
	m.redial.address = (m.redial.address + 1) % (1 + m.settings.Fallbacks)
}

func (m *Machine) backOff(now time.Time) {
	limits := m.settings.Backoff
	m.redial.dialAt = now.Add(m.options.Jitter(doubled(limits.MinDelay, m.redial.failures, limits.MaxDelay)))
	m.redial.failures++
}

func doubled(delay time.Duration, times int, limit time.Duration) time.Duration {
	for ; times > 0 && delay < limit; times-- {
		delay *= 2
	}
	return min(delay, limit)
}

// planRedial follows the end of a connection. One that we ended is made again at once, in the same place.
func (m *Machine) planRedial(now time.Time, err error) {
	r, stable := &m.redial, now.Sub(m.conn.since) >= stableAfter
	if stable {
		r.failures = 0
	}
	if stable && m.conn.address == 0 {
		r.returns = 0
	}
	if m.conn.closing {
		return
	}
	r.errs[r.address] = err
	if stable {
		r.address = 0
	} else if r.failures > 0 {
		m.nextAddress()
	}
	m.backOff(now)
}

// ReturnInterval is how long a connection on a fallback address waits before its next
// check of the first. Checks cost bytes, so they thin out with the length of the
// outage, and with each return that did not last.
func (m *Machine) ReturnInterval(connectedFor time.Duration) time.Duration {
	least := doubled(min(minReturnInterval, m.settings.Backoff.MaxDelay), m.redial.returns, maxReturnInterval)
	return min(max(least, connectedFor/10), maxReturnInterval)
}

// FirstAddressAnswered moves the session back there, unless that would disturb a task.
func (m *Machine) FirstAddressAnswered() {
	if m.live() && m.conn.address != 0 && m.task == nil {
		m.redial.address = 0
		m.redial.returns++
		m.Reconnect()
	}
}

// unreachable reports whether every address has failed since the last connection.
func (m *Machine) unreachable() bool { return len(m.redial.errs) > m.settings.Fallbacks }

func (m *Machine) redialAdvice() string {
	var failures []string
	for _, address := range slices.Sorted(maps.Keys(m.redial.errs)) {
		failure := fmt.Sprint(m.redial.errs[address])
		if address > 0 {
			failure = fmt.Sprintf("fallback %d: %s", address, failure)
		}
		failures = append(failures, failure)
	}
	advice := "Retrying: " + strings.Join(failures, "; ")
	if m.redial.refusals > 0 {
		advice += fmt.Sprintf(". After a refused login the wait grows to %v; new credentials or `holdfast reload` try at once.", m.settings.Backoff.MaxRefusedDelay)
	}
	return advice
}
