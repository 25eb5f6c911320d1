package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

const maxRequestBytes = 4 << 20

// Error is a failed request, on either side of the API.
type Error struct {
	HTTPStatus int    `json:"-"`
	Message    string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an error that is sent with the given HTTP status.
func Errorf(httpStatus int, format string, args ...any) error {
	return &Error{HTTPStatus: httpStatus, Message: fmt.Sprintf(format, args...)}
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
		return request, Errorf(http.StatusBadRequest, "the request body is not the expected JSON: %v", err)
	}
	return request, nil
}

// WriteError sends {"error": ...}, with status 500 unless err holds an *Error.
func WriteError(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	if known, ok := errors.AsType[*Error](err); ok {
		status = known.HTTPStatus
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(Error{Message: err.Error()})
}
