package upstream

import (
	"errors"
	"slices"
	"strings"
	"time"

	"holdfast/internal/config"
	"holdfast/internal/mqtt"
	"holdfast/internal/upstream/link"
)

// features is a set of the optional things that a connection can go without.
type features uint8

const (
	bridgeFlag    features = 1 << iota // try_private
	retainFlag                         // on every message, and on the will
	stateRetained                      // on state_topic's messages alone
	willQoS
	stateMessages // all of state_topic
	compression
	inflating // compression too, but left out for a message that is too large
)

func (f features) has(other features) bool { return f&other != 0 }

var featureAdvice = []struct {
	features
	text string
}{
	{bridgeFlag, "The broker refuses try_private, so the session connects as a plain client: live messages arrive without their retain flag, " +
		"and a route in can get back what a route out sent. Remove try_private."},
	{retainFlag, "The broker refuses the retained will of state_topic, so no message is sent as retained. Set retain: false."},
	{stateRetained, "The broker hangs up on the retained message for state_topic, so the state is sent unretained. Allow it there, or set retain: false."},
	{willQoS, "The broker refuses the will of state_topic at QoS 1, so it is sent at QoS 0. Set max_qos: 0."},
	{stateMessages, "The broker refuses state_topic, so the session goes without it. Allow that topic and a will there, or remove state_topic."},
	{compression, "The broker refuses the handshake when compression is offered, so the link is not compressed. Remove compression."},
	{inflating, "A compressed delivery would have expanded past broker.max_packet_size or max_memory. For ten minutes the link is not compressed, " +
		"so that the message can arrive and become a dead letter. Mend its publisher, or raise the limit."},
}

// advice explains each feature that a connection goes without.
func (f features) advice() string {
	var sentences []string
	for _, each := range featureAdvice {
		if f.has(each.features) {
			sentences = append(sentences, each.text)
		}
	}
	return strings.Join(sentences, " ")
}

// connectFeatures are those that a session's settings put into the handshake.
func connectFeatures(s *config.Session) (used features) {
	if s.TryPrivate && s.Protocol == config.Protocol311 {
		used |= bridgeFlag
	}
	if s.StateTopic != "" {
		used |= stateMessages
	}
	if s.StateTopic != "" && s.Retain {
		used |= retainFlag
	}
	if s.StateTopic != "" && s.MaxQoS > 0 {
		used |= willQoS
	}
	if s.Compression {
		used |= compression
	}
	return used
}

const (
	// stateLossesToOmit is how many connections in a row must end on the link
	// state's message before it is blamed.
	stateLossesToOmit = 3
	// After quickHangUpsToAvoidAliases in a row, connections use no topic aliases until one lasts, so
	// that a broker which mishandles them gets no message blamed for it.
	quickHangUpsToAvoidAliases = 2
	quickHangUp                = 10 * time.Second
)

// featureSearch finds what the broker at one address refuses, so that no optional
// setting keeps the link down. It does no I/O, and only the driver uses it.
//
// A broker that names the feature is believed. One that just hangs up looks like
// an outage behind a load balancer, so each attempt leaves out the next guess. When a
// guess connects, the connection is dropped and the search starts over with nothing
// left out. Only a guess that then wins again is kept.
type featureSearch struct {
	// refused is kept until the session's connection settings change.
	refused features
	// guess is the number of the guess that the next attempt makes, or 0 for none.
	guess      int
	confirming bool
	// stateLosses counts the connections in a row that the broker ended with the link state unanswered.
	stateLosses  int
	quickHangUps int
	// expandedTooFar is how the last connection ended.
	expandedTooFar bool
}

// guesses go from the smallest loss to the largest, after one that leaves nothing out.
func (f *featureSearch) guesses(used features) []features {
	guesses := []features{0}
	for _, guess := range []features{
		bridgeFlag, retainFlag, bridgeFlag | retainFlag, stateMessages, bridgeFlag | stateMessages, compression, bridgeFlag | stateMessages | compression,
	} {
		if guess &= used &^ f.refused; !slices.Contains(guesses, guess) {
			guesses = append(guesses, guess)
		}
	}
	return guesses
}

// next returns what the next attempt goes without.
func (f *featureSearch) next(used features) features {
	return f.refused | f.guesses(used)[f.guess] | f.suspected()
}

// suspected is left out of one connection only, and for suspicionTime at most.
func (f *featureSearch) suspected() (suspected features) {
	if f.stateLosses > stateLossesToOmit {
		suspected = stateMessages
	} else if f.stateLosses == stateLossesToOmit {
		suspected = stateRetained
	}
	if f.expandedTooFar {
		suspected |= inflating
	}
	return suspected
}

func (f *featureSearch) avoidsAliases() bool { return f.quickHangUps >= quickHangUpsToAvoidAliases }

// failed reports whether the broker named a feature, so that another attempt can follow at once.
func (f *featureSearch) failed(used features, err error) (named bool) {
	var reason mqtt.Reason
	if refusal, ok := errors.AsType[*link.BrokerError](err); ok {
		reason = refusal.Reason
	}
	byReason := map[mqtt.Reason]features{mqtt.UnsupportedProtocolVersion: bridgeFlag, mqtt.RetainNotSupported: retainFlag, mqtt.QoSNotSupported: willQoS}
	if feature := byReason[reason] & used &^ f.refused; feature != 0 {
		f.refused, f.guess = f.refused|feature, 0
		return true
	}
	_, inHandshake := errors.AsType[*link.HandshakeError](err)
	unrelated := []mqtt.Reason{mqtt.BadUsernameOrPassword, mqtt.ServerUnavailable, mqtt.ServerBusy, mqtt.ConnectionRateExceeded}
	if f.guess++; !inHandshake || slices.Contains(unrelated, reason) || f.guess == len(f.guesses(used)) {
		f.guess, f.confirming = 0, false
	}
	return false
}

// connected reports whether the connection rests on a guess that is still to be confirmed.
func (f *featureSearch) connected(used features) (unconfirmed bool) {
	guess := f.guesses(used)[f.guess]
	if f.confirming {
		f.refused |= guess
	}
	f.guess, f.confirming = 0, guess != 0 && !f.confirming
	return f.confirming
}

// ending describes the end of a connection that carried traffic.
type ending struct {
	lasted time.Duration
	// hungUp means that something we sent may have made the broker end it.
	hungUp, stateUnanswered, expandedTooFar bool
}

func (f *featureSearch) ended(e ending) {
	switch {
	case e.hungUp && e.stateUnanswered:
		f.stateLosses++
	case f.stateLosses >= stateLossesToOmit: // one more loss is enough next time
		f.stateLosses = stateLossesToOmit - 1
	default:
		f.stateLosses = 0
	}
	if f.quickHangUps++; !e.hungUp || e.lasted >= quickHangUp {
		f.quickHangUps = 0
	}
	f.expandedTooFar = e.expandedTooFar
}
