package dispatch

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"holdfast/durability"
	"holdfast/internal/api"
	"holdfast/internal/api/clock"
	"holdfast/outbox"
)

const (
	listedPayloadBytes = 256
	maxListedFailures  = 20
)

// LetterReasons is every reason for which a message is parked.
var LetterReasons = []string{
	outbox.ReasonTooLarge, outbox.ReasonRefused, outbox.ReasonDropsConnection, outbox.ReasonInvalidTopic, outbox.ReasonNoSubscriber,
	outbox.ReasonNoDestination, outbox.ReasonAbandoned, outbox.ReasonPinnedReplay, outbox.ReasonUnmatched, outbox.ReasonMalformed,
}

// Letters lists, redrives and deletes dead letters. It implements api.DeadLetters.
type Letters struct {
	log   *durability.Log
	store *outbox.DeadLetters
	// dispatcher is nil for the log of a process that is stopped.
	dispatcher *Dispatcher
	// operating lets one redrive or delete run at a time, so none sends a letter twice.
	operating sync.Mutex
}

// ListLetters returns one page.
func (l *Letters) ListLetters(ctx context.Context, query api.LetterQuery) (api.LetterPage, error) {
	stats := l.store.Stats()
	page := api.LetterPage{Letters: []api.DeadLetter{}, Total: stats.Letters + stats.Unmatched}
	if err := checkReason(query.Reason); err != nil {
		return page, err
	}
	for letter, err := range l.store.Matching(query.After, query.Route, query.Reason) {
		switch {
		case err != nil || ctx.Err() != nil:
			return page, letterError(errors.Join(err, ctx.Err()))
		case len(page.Letters) >= max(query.Limit, 1):
			page.Next = page.Letters[len(page.Letters)-1].ID
			return page, nil
		default:
			page.Letters = append(page.Letters, summarize(&letter, listedPayloadBytes))
		}
	}
	return page, nil
}

// ShowLetter returns one letter in full.
func (l *Letters) ShowLetter(_ context.Context, id string) (api.DeadLetter, error) {
	letter, err := l.store.Get(id)
	if err != nil {
		return api.DeadLetter{}, letterError(err)
	}
	shown, properties := summarize(&letter, len(letter.Message.Payload)), letter.Message.Properties
	shown.ContentType, shown.ResponseTopic, shown.CorrelationData = properties.ContentType(), properties.ResponseTopic(), properties.CorrelationData()
	for key, value := range properties.Users() {
		shown.UserProperties = append(shown.UserProperties, [2]string{key, value})
	}
	return shown, nil
}

// DeleteLetters discards the selected letters for good.
func (l *Letters) DeleteLetters(ctx context.Context, selection api.LetterSelection) (api.LetterResult, error) {
	result, err := l.each(ctx, selection, func(letter *outbox.Letter) error {
		tx := l.log.Begin()
		defer tx.Commit()
		l.store.Remove(tx, letter.ID)
		return nil
	})
	if d := l.dispatcher; d != nil && result.Done > 0 {
		d.counts.lettersDeleted.Add(uint64(result.Done))
		d.logger.Warn("an operator deleted dead letters", "letters", result.Done, "route", selection.Route, "reason", selection.Reason)
	}
	return result, err
}

// each acts on the selected letters in order, and returns once the result is synced.
func (l *Letters) each(ctx context.Context, selection api.LetterSelection, act func(*outbox.Letter) error) (api.LetterResult, error) {
	l.operating.Lock()
	defer l.operating.Unlock()
	result := api.LetterResult{Failures: []api.LetterFailure{}}
	through, err := parseLetterMark(selection.Through)
	if err != nil {
		return result, err
	}
	candidates, err := l.candidates(selection)
	if err != nil {
		return result, err
	}
	for letter, err := range candidates {
		if err != nil || ctx.Err() != nil {
			return result, letterError(errors.Join(err, ctx.Err()))
		} else if !matches(&letter, selection.Route, selection.Reason) || !through.covers(letter.ID) {
			continue
		}
		if err := act(&letter); err == nil {
			result.Done++
		} else if result.Failed++; len(result.Failures) < maxListedFailures {
			result.Failures = append(result.Failures, api.LetterFailure{ID: letter.ID, Error: err.Error()})
		}
	}
	return result, l.log.Wait(l.log.End(), durability.Synced)
}

// candidates checks every ID first, so that a mistyped one changes nothing.
func (l *Letters) candidates(selection api.LetterSelection) (iter.Seq2[outbox.Letter, error], error) {
	if selection.Empty() {
		return nil, api.Errorf(api.Invalid, "select dead letters by ids, route or reason, or set all")
	} else if err := checkReason(selection.Reason); err != nil {
		return nil, err
	} else if len(selection.IDs) == 0 {
		return l.store.Matching("", selection.Route, selection.Reason), nil
	}
	var ids []string
	seen := map[string]bool{}
	for _, id := range selection.IDs {
		letter, err := l.store.Get(id)
		if err != nil {
			return nil, letterError(err)
		} else if !seen[letter.ID] {
			seen[letter.ID], ids = true, append(ids, letter.ID)
		}
	}
	return func(yield func(outbox.Letter, error) bool) {
		for _, id := range ids {
			if !yield(l.store.Get(id)) {
				return
			}
		}
	}, nil
}

func matches(letter *outbox.Letter, route, reason string) bool {
	return (route == "" || letter.Route.Name == route) && (reason == "" || letter.Reason == reason)
}

func checkReason(reason string) error {
	if reason == "" || slices.Contains(LetterReasons, reason) {
		return nil
	}
	return api.Errorf(api.Invalid, "unknown reason %q: use one of %s", reason, strings.Join(LetterReasons, ", "))
}

func letterError(err error) error {
	if errors.Is(err, outbox.ErrNoSuchLetter) {
		return api.Errorf(api.NotFound, "%v; `holdfast dlq list` shows the IDs", err)
	}
	return err
}

func summarize(letter *outbox.Letter, maxPayloadBytes int) api.DeadLetter {
	m := &letter.Message
	summary := api.DeadLetter{
		ID: letter.ID, Reason: letter.Reason, Detail: letter.Detail,
		Route: letter.Route.Name, From: letter.Route.From, To: letter.Route.To,
		Topic: m.Topic, DestinationTopic: letter.Route.Rewrite(m.Topic), QoS: m.QoS, Retain: m.Retain,
		ArrivedAt: clock.Wall(m.ArrivedUnixMs).UTC(), ParkedAt: letter.ParkedAt.UTC(),
		PayloadBytes: len(m.Payload), PayloadTruncated: len(m.Payload) > maxPayloadBytes,
	}
	if m.ExpiresUnixMs != 0 {
		summary.ExpiresAt = clock.Wall(m.ExpiresUnixMs).UTC()
	}
	start := m.Payload[:min(len(m.Payload), maxPayloadBytes)]
	if utf8.Valid(m.Payload) {
		summary.Payload = strings.ToValidUTF8(string(start), "")
	} else {
		summary.PayloadBase64 = slices.Clone(start)
	}
	return summary
}
