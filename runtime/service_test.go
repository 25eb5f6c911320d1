package runtime

import (
	"encoding/json"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestServiceStartsAgainAndStatusClaimsNothingMeanwhile(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	file := filepath.Join(t.TempDir(), "holdfast.yaml")
	testenv.WriteFile(t, file, `{admin: {listen: "127.0.0.1:0"}, broker: {listeners: [{address: "127.0.0.1:0"}]}, archive: {enabled: true}}`)
	r, err := Start(t.Context(), Options{ConfigFile: file, LogOutput: io.Discard})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = r.Stop() }()
	expectKnown := func(when string, want bool) {
		t.Helper()
		status := reporter{r}.Status()
		document, _ := json.Marshal(status)
		for _, key := range []string{`"sessions":[`, `"routes"`, `"durability"`, `"archive"`, `"broker"`, `"dead_letters"`} {
			if strings.Contains(string(document), key) != want || (status.Level != api.LevelLive) != want {
				t.Fatalf("%s, the status is %s", when, document)
			}
		}
	}

	for range 2 {
		if err := r.stopService(t.Context()); err != nil {
			t.Fatal(err)
		}
		expectKnown("with no service", false)
		if err := r.startService(t.Context(), r.log, nil); err != nil {
			t.Fatal(err)
		}
		expectKnown("with a new service", true)
	}
	if err := r.Stop(); err != nil {
		t.Fatal(err)
	}
	expectKnown("after the stop", false)
}
