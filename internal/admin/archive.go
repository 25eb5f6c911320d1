package admin

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/archive"
)

const (
	defaultArchivePageRows = 100
	defaultSQLRows         = 1000
	// sqlPatience is how long a statement waits for another to end or be stopped.
	sqlPatience    = 2 * time.Second
	archiveTimeout = 30 * time.Second
)

// Archive finds archived messages.
type Archive interface {
	Get(ctx context.Context, ulid string) (archive.Row, error)
	List(ctx context.Context, selection archive.Selection) (archive.Page, error)
	QueryApart(ctx context.Context, statement string, maxRows int) (archive.Table, error)
}

// sqlRequest is the body of POST /api/v1/archive/sql.
type sqlRequest struct {
	SQL   string `json:"sql"`
	Limit int    `json:"limit"`
}

// HandleArchive serves /api/v1/archive.
func (routes *Routes) HandleArchive(messages Archive) {
	routes.Handle("GET /api/v1/archive", archiveJSON(func(r *http.Request) (archive.Page, error) {
		selection, err := parseSelection(r.URL.RawQuery)
		if err != nil {
			return archive.Page{}, err
		}
		return messages.List(r.Context(), selection)
	}))
	routes.Handle("GET /api/v1/archive/{ulid}", archiveJSON(func(r *http.Request) (archive.Row, error) {
		return messages.Get(r.Context(), r.PathValue("ulid"))
	}))
	routes.Handle("POST /api/v1/archive/sql", sqlHandler(messages))
}

// sqlHandler runs one statement at a time, since the memory bound is for one. On a busy machine
// a stopped statement's process can take seconds to exit; the next waits for that, and is not refused.
func sqlHandler(messages Archive) http.Handler {
	statement, process := make(chan struct{}, 1), make(chan struct{}, 1)
	return archiveJSON(func(r *http.Request) (table archive.Table, err error) {
		request, err := Body[sqlRequest](r)
		if err != nil {
			return table, err
		}
		_, _ = io.Copy(io.Discard, r.Body) // only from its end on does the server notice a caller who hangs up
		select {
		case statement <- struct{}{}:
			context.AfterFunc(r.Context(), func() { <-statement })
		case <-time.After(sqlPatience):
			return table, api.Errorf(api.Conflict, "another statement is running; stop it, or wait up to %s", archiveTimeout)
		}
		select {
		case process <- struct{}{}:
			defer func() { <-process }()
		case <-r.Context().Done():
			return table, r.Context().Err()
		}
		return messages.QueryApart(r.Context(), request.SQL, cmp.Or(request.Limit, defaultSQLRows))
	})
}

// archiveJSON bounds a search in time and gives its errors their status.
func archiveJSON[Reply any](search func(*http.Request) (Reply, error)) http.Handler {
	return JSON(func(r *http.Request) (Reply, error) {
		ctx, cancel := context.WithTimeout(r.Context(), archiveTimeout)
		defer cancel()
		reply, err := search(r.WithContext(ctx))
		switch {
		case errors.Is(err, archive.ErrInvalid):
			err = api.Errorf(api.Invalid, "%v", err)
		case errors.Is(err, archive.ErrNotFound), errors.Is(err, fs.ErrNotExist):
			err = api.Errorf(api.NotFound, "%v", err)
		case errors.Is(err, context.DeadlineExceeded):
			err = api.Errorf(api.Unavailable, "the search took over %s: narrow the filter or the time range", archiveTimeout)
		}
		return reply, err
	})
}

func parseSelection(rawQuery string) (selection archive.Selection, err error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return selection, api.Errorf(api.Invalid, "%v: percent-encode the values, as in filter=a/%%2B/%%23", err)
	}
	selection.Limit = defaultArchivePageRows
	for name := range query {
		switch value := query.Get(name); name {
		case "filter":
			selection.Filter = value
		case "prefix":
			selection.Prefix = value
		case "before":
			selection.Before = value
		case "since":
			selection.Since, err = archive.ParseMoment(value, time.Now())
		case "until":
			selection.Until, err = archive.ParseMoment(value, time.Now())
		case "limit":
			if selection.Limit, err = strconv.Atoi(value); err != nil {
				err = api.Errorf(api.Invalid, "invalid limit %q: use 1 to %d", value, archive.MaxPageRows)
			}
		default:
			err = api.Errorf(api.Invalid, "unknown parameter %q: use filter, since, until, prefix, before or limit", name)
		}
		if err != nil {
			return selection, err
		}
	}
	return selection, nil
}
