package admin

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"holdfast/internal/archive"
)

// slowToStop runs the statement "endless" in a process that takes long to exit, as on a busy machine.
type slowToStop struct {
	Archive
	t         *testing.T
	processes atomic.Int32
}

func (a *slowToStop) QueryApart(ctx context.Context, statement string, _ int) (archive.Table, error) {
	defer a.processes.Add(-1)
	if a.processes.Add(1) > 1 {
		a.t.Error("two processes hold memory at once")
	}
	if statement == "endless" {
		<-ctx.Done()
		time.Sleep(5 * sqlPatience)
	}
	return archive.Table{}, ctx.Err()
}

func TestOnlyAStatementThatHasNotBeenStoppedKeepsAnotherOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var routes Routes
		routes.HandleArchive(&slowToStop{t: t})
		run := func(ctx context.Context, statement string) int {
			body, response := strings.NewReader(`{"sql": "`+statement+`"}`), httptest.NewRecorder()
			routes.mux.ServeHTTP(response, httptest.NewRequestWithContext(ctx, http.MethodPost, "/api/v1/archive/sql", body))
			return response.Code
		}
		endless, stop := context.WithCancel(t.Context())
		go run(endless, "endless")
		synctest.Wait()
		if code := run(t.Context(), "quick"); code != http.StatusConflict {
			t.Errorf("beside a running statement: %d", code)
		}
		stop()
		if code := run(t.Context(), "quick"); code != http.StatusOK {
			t.Errorf("after it was stopped: %d", code)
		}
	})
}
