package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"holdfast/internal/api"
	"holdfast/internal/trace"
	"holdfast/router"
)

// HandleDiagnosis serves the trace, the live topics and explain.
func (routes *Routes) HandleDiagnosis(tracer *trace.Tracer, explain func(api.ExplainRequest) (api.Explanation, error)) {
	routes.Handle("GET /api/v1/trace", streamOf(func(client, filter string) (stream[api.TraceEvent], error) {
		return tracer.Watch(api.TraceSelection{Client: client, Filter: filter})
	}))
	routes.Handle("GET /api/v1/topics", streamOf(func(client, filter string) (stream[api.TopicReport], error) {
		if client != "" {
			return nil, api.Errorf(api.Invalid, "only a trace takes \"client\"")
		}
		return tracer.Tally(filter)
	}))
	routes.Handle("POST /api/v1/explain", withBody(func(_ context.Context, request api.ExplainRequest) (api.Explanation, error) {
		return explain(request)
	}))
}

type stream[Line any] interface {
	Next(context.Context) ([]Line, error)
	Stop()
}

// streamOf serves one JSON document a line. The headers say that the stream has begun: nothing after them is missed unsaid.
func streamOf[Line any](open func(client, filter string) (stream[Line], error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		client, filter, err := parseSelectionOfStream(r)
		var lines stream[Line]
		if err == nil {
			lines, err = open(client, filter)
		}
		if err != nil {
			WriteError(w, err)
			return
		}
		defer lines.Stop()
		control, encoder := http.NewResponseController(w), json.NewEncoder(w)
		// A reader that has stalled must not hold up a stop.
		unblock := context.AfterFunc(r.Context(), func() { _ = control.SetWriteDeadline(time.Now()) })
		defer unblock()
		encoder.SetEscapeHTML(false)
		w.Header().Set("Content-Type", "application/x-ndjson")
		w.Header().Set("X-Accel-Buffering", "no") // for nginx
		for control.Flush() == nil && err == nil {
			var batch []Line
			batch, err = lines.Next(r.Context())
			for i := range batch {
				_ = encoder.Encode(&batch[i]) // the flush reports a reader that has gone
			}
		}
	})
}

func parseSelectionOfStream(r *http.Request) (client, filter string, err error) {
	values, err := queryOf(r)
	if err != nil {
		return "", "", err
	}
	for name := range values {
		if name != "client" && name != "topic" {
			return "", "", api.Errorf(api.Invalid, "unknown parameter %q: use client or topic", name)
		}
	}
	filter = values.Get("topic")
	if err := router.ValidateFilter(filter); filter != "" && err != nil {
		return "", "", api.Errorf(api.Invalid, "invalid filter %q: %v", filter, err)
	}
	_, filter = router.SplitShare(filter)
	return values.Get("client"), filter, nil
}

// Trace calls begun once the process is tracing, and then each for every event, until ctx ends or the process stops.
func (c *Client) Trace(ctx context.Context, selection api.TraceSelection, begun func(), each func(api.TraceEvent) error) error {
	body, err := c.Do(ctx, http.MethodGet, "/api/v1/trace?"+url.Values{"client": {selection.Client}, "topic": {selection.Filter}}.Encode(), nil)
	if err != nil {
		return err
	}
	defer body.Close()
	begun()
	for decoder := json.NewDecoder(body); ; {
		var event api.TraceEvent
		switch err := decoder.Decode(&event); {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return errors.New("the trace ended, because Holdfast stopped or another member took the lead")
		case err != nil:
			return fmt.Errorf("the trace ended: %w", err)
		}
		if err := each(event); err != nil {
			return err
		}
	}
}
