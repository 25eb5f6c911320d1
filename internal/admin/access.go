package admin

import (
	"context"
	"crypto/subtle"
	"net/http"
	"slices"
	"strings"

	"holdfast/internal/api"
)

// Tokens open the API.
type Tokens struct {
	Full string
	// Read sees only readablePaths. It may be empty.
	Read string
}

// readablePaths hold status and counts, but no payload and nothing from a file. The list
// is by path alone, since a member of a cluster checks the token of a request that it forwards.
var readablePaths = []string{"/api/v1/status", "/api/v1/clients"}

type readOnlyKey struct{}

// IsReadOnly reports whether a request came with the read token.
func IsReadOnly(r *http.Request) bool { return r.Context().Value(readOnlyKey{}) != nil }

// authorize returns the request to serve, or why its token does not allow it.
func (t Tokens) authorize(w http.ResponseWriter, r *http.Request) (*http.Request, error) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	is := func(known string) bool {
		return strings.EqualFold(scheme, "Bearer") && known != "" && subtle.ConstantTimeCompare([]byte(token), []byte(known)) == 1
	}
	switch {
	case is(t.Full):
		return r, nil
	case !is(t.Read):
		w.Header().Set("WWW-Authenticate", "Bearer")
		return r, api.Errorf(api.Unauthorized, "missing or wrong token: send \"Authorization: Bearer\" with the content of admin.token_file")
	}
	w.Header().Set("Holdfast-Access", "read")
	if r.Method != http.MethodGet && r.Method != http.MethodHead || !slices.Contains(readablePaths, r.URL.Path) {
		return r, api.Errorf(api.Forbidden, "the read token sees only status and counts: this needs the token in admin.token_file")
	}
	return r.WithContext(context.WithValue(r.Context(), readOnlyKey{}, true)), nil
}

// withoutFiles leaves out what a status may quote from a file.
func withoutFiles(status api.Status) api.Status {
	if status.Config.LastError != "" {
		status.Config.LastError = "the last reload failed; `holdfast status` says why"
	}
	return status
}
