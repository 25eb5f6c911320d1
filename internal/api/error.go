// Package api holds the status and request types that the parts of Holdfast
// share with its admin port and its commands. It imports nothing of ours.
package api

import "fmt"

// Kind says why a request was refused. The zero value is a failure of ours.
type Kind int

// The kinds of refusal.
const (
	Invalid       Kind = iota + 1 // the request makes no sense
	InvalidConfig                 // the config file that it names is wrong
	Unauthorized                  // it has no token, or a wrong one
	NotFound                      // what it names does not exist
	Conflict                      // it cannot be done in the present state
	Unavailable                   // it may succeed later
	Forbidden                     // its token does not allow it
)

// Error is a refused request.
type Error struct {
	Kind    Kind   `json:"-"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an *Error.
func Errorf(kind Kind, format string, args ...any) error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}
