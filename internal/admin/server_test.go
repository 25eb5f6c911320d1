package admin

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"holdfast/internal/api"
)

type nodeAtLevel api.Level

func (n nodeAtLevel) Level() api.Level { return api.Level(n) }
func (n nodeAtLevel) Status() api.Status {
	return api.Status{ProcessStatus: api.ProcessStatus{NodeID: "edge-1", Level: api.Level(n)}}
}

func TestServerRoutes(t *testing.T) {
	server := NewServer(nodeAtLevel(api.LevelConnected), Tokens{Full: "secret", Read: "look"}, http.NotFoundHandler(), hclog.NewNullLogger())
	for _, c := range []struct {
		path, authorization string
		want                int
	}{
		{"/livez", "", 200},
		{"/readyz", "", 503},
		{"/readyz?level=running", "", 200},
		{"/readyz?level=connected", "", 200},
		{"/readyz?level=subscribed", "", 503},
		{"/readyz?level=ready", "", 400},
		{"/api/v1/status", "", 401},
		{"/api/v1/status", "Bearer ", 401},
		{"/api/v1/status", "Bearer wrong", 401},
		{"/api/v1/unknown", "", 401},
		{"/api/v1/unknown", "Bearer secret", 404},
		{"/api/v1/status", "Bearer secret", 200},
		{"/api/v1/status", "Bearer look", 200},
		{"/api/v1/retained", "Bearer look", 403},
		{"/api/v1/status/../backup", "Bearer look", 403},
	} {
		request, response := httptest.NewRequest(http.MethodGet, c.path, nil), httptest.NewRecorder()
		request.Header.Set("Authorization", c.authorization)
		if server.ServeHTTP(response, request); response.Code != c.want {
			t.Errorf("%s with %q: status %d, want %d", c.path, c.authorization, response.Code, c.want)
		}
	}
}

func TestClientWithGeneratedToken(t *testing.T) {
	tokenFile := filepath.Join(t.TempDir(), "admin.token")
	token, err := EnsureToken(tokenFile)
	if again, _ := EnsureToken(tokenFile); err != nil || again != token {
		t.Fatalf("the token changed, or: %v", err)
	}
	if info, _ := os.Stat(tokenFile); info.Mode().Perm() != 0o600 {
		t.Errorf("token mode is %v", info.Mode())
	}
	server := httptest.NewServer(NewServer(nodeAtLevel(api.LevelLive), Tokens{Full: token}, http.NotFoundHandler(), hclog.NewNullLogger()))
	client := &Client{Address: server.Listener.Addr().String(), TokenFile: tokenFile}

	if status, err := Get[api.Status](t.Context(), client, "/api/v1/status"); err != nil || status.NodeID != "edge-1" {
		t.Errorf("status %+v, error %v", status, err)
	}
	if _, err := Get[api.Status](t.Context(), client, "/api/v1/later"); err == nil || !strings.Contains(err.Error(), "starting") {
		t.Errorf("a route that is not mounted yet: %v", err)
	}
	server.Close()
	if _, err := Get[api.Status](t.Context(), client, "/api/v1/status"); !errors.Is(err, ErrNotRunning) {
		t.Errorf("a stopped process: %v", err)
	}
}

func TestEachKindOfRefusalHasItsStatus(t *testing.T) {
	for kind, want := range map[api.Kind]int{
		0: 500, api.Invalid: 400, api.Unauthorized: 401, api.Forbidden: 403, api.NotFound: 404, api.Conflict: 409, api.InvalidConfig: 422, api.Unavailable: 503,
	} {
		response := httptest.NewRecorder()
		if WriteError(response, api.Errorf(kind, "no")); response.Code != want || kindOf(want) != kind {
			t.Errorf("kind %d is sent as %d, and %d is read as kind %d", kind, response.Code, want, kindOf(want))
		}
	}
}
