package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"holdfast/internal/api"
)

const maxRequestBytes = 4 << 20

var httpStatuses = map[api.Kind]int{
	api.Invalid:       http.StatusBadRequest,
	api.InvalidConfig: http.StatusUnprocessableEntity,
	api.Unauthorized:  http.StatusUnauthorized,
	api.Forbidden:     http.StatusForbidden,
	api.NotFound:      http.StatusNotFound,
	api.Conflict:      http.StatusConflict,
	api.Unavailable:   http.StatusServiceUnavailable,
}

// kindOf is 0 for a status that is no refusal.
func kindOf(httpStatus int) api.Kind {
	for kind, status := range httpStatuses {
		if status == httpStatus {
			return kind
		}
	}
	return 0
}

// JSON makes a handler of a function that returns a document or an error.
func JSON[Reply any](answer func(*http.Request) (Reply, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply, err := answer(r)
		if err != nil {
			WriteError(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply)
	})
}

// Body decodes a request's JSON body strictly. An empty body is the zero value.
func Body[Request any](r *http.Request) (Request, error) {
	var request Request
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil && !errors.Is(err, io.EOF) {
		return request, api.Errorf(api.Invalid, "the request body is not the expected JSON: %v", err)
	}
	return request, nil
}

// WriteError sends {"error": ...}, with status 500 unless err holds an *Error.
func WriteError(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	if known, ok := errors.AsType[*api.Error](err); ok {
		status = cmp.Or(httpStatuses[known.Kind], status)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(api.Error{Message: err.Error()})
}
