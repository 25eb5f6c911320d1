package admin

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"holdfast/internal/api"
)

// DeadLettersPath is the root of the dead-letter API.
const DeadLettersPath = "/api/v1/dead-letters"

const (
	defaultLetterPage = 100
	// MaxLetterPage is the most dead letters in one reply.
	MaxLetterPage = 1000
)

// HandleDeadLetters adds the dead-letter API.
func (routes *Routes) HandleDeadLetters(letters api.DeadLetters) {
	routes.Handle("GET "+DeadLettersPath, JSON(func(r *http.Request) (api.LetterPage, error) {
		query, err := parseLetterQuery(r.URL.Query())
		if err != nil {
			return api.LetterPage{}, err
		}
		return letters.ListLetters(r.Context(), query)
	}))
	routes.Handle("GET "+DeadLettersPath+"/count", JSON(func(r *http.Request) (api.LetterCount, error) {
		return letters.CountLetters(r.Context(), api.LetterQuery{Route: r.URL.Query().Get("route"), Reason: r.URL.Query().Get("reason")})
	}))
	routes.Handle("GET "+DeadLettersPath+"/{id}", JSON(func(r *http.Request) (api.DeadLetter, error) {
		return letters.ShowLetter(r.Context(), r.PathValue("id"))
	}))
	routes.Handle("POST "+DeadLettersPath+"/redrive", JSON(func(r *http.Request) (api.LetterResult, error) {
		request, err := Body[api.RedriveRequest](r)
		if err != nil {
			return api.LetterResult{}, err
		}
		return letters.RedriveLetters(r.Context(), request)
	}))
	routes.Handle("POST "+DeadLettersPath+"/delete", JSON(func(r *http.Request) (api.LetterResult, error) {
		selection, err := Body[api.LetterSelection](r)
		if err != nil {
			return api.LetterResult{}, err
		}
		return letters.DeleteLetters(r.Context(), selection)
	}))
}

func parseLetterQuery(values url.Values) (query api.LetterQuery, err error) {
	query = api.LetterQuery{Route: values.Get("route"), Reason: values.Get("reason"), After: values.Get("after"), Limit: defaultLetterPage}
	if values.Has("limit") {
		if query.Limit, err = strconv.Atoi(values.Get("limit")); err != nil || query.Limit < 1 || query.Limit > MaxLetterPage {
			return query, api.Errorf(api.Invalid, "limit must be a number from 1 to %d", MaxLetterPage)
		}
	}
	return query, nil
}

// RemoteDeadLetters is the dead letters of a running process.
type RemoteDeadLetters struct{ Client *Client }

// ListLetters implements DeadLetters.
func (r RemoteDeadLetters) ListLetters(ctx context.Context, query api.LetterQuery) (api.LetterPage, error) {
	return Get[api.LetterPage](ctx, r.Client, letterQueryPath(query))
}

// CountLetters implements DeadLetters.
func (r RemoteDeadLetters) CountLetters(ctx context.Context, query api.LetterQuery) (api.LetterCount, error) {
	return Get[api.LetterCount](ctx, r.Client, DeadLettersPath+"/count?"+url.Values{"route": {query.Route}, "reason": {query.Reason}}.Encode())
}

// ShowLetter implements DeadLetters.
func (r RemoteDeadLetters) ShowLetter(ctx context.Context, id string) (api.DeadLetter, error) {
	return Get[api.DeadLetter](ctx, r.Client, DeadLettersPath+"/"+url.PathEscape(id))
}

// RedriveLetters implements DeadLetters.
func (r RemoteDeadLetters) RedriveLetters(ctx context.Context, request api.RedriveRequest) (api.LetterResult, error) {
	return Post[api.LetterResult](ctx, r.Client, DeadLettersPath+"/redrive", request)
}

// DeleteLetters implements DeadLetters.
func (r RemoteDeadLetters) DeleteLetters(ctx context.Context, selection api.LetterSelection) (api.LetterResult, error) {
	return Post[api.LetterResult](ctx, r.Client, DeadLettersPath+"/delete", selection)
}

func letterQueryPath(q api.LetterQuery) string {
	return DeadLettersPath + "?" + url.Values{
		"route": {q.Route}, "reason": {q.Reason}, "after": {q.After}, "limit": {strconv.Itoa(q.Limit)},
	}.Encode()
}
