package archive_test

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/admin"
	"holdfast/internal/api"
	"holdfast/internal/archive"
)

var payloads = []string{"first", "=cmd()", "\x1b[2Jwiped", "\xff\x00"}

func startFilled(t *testing.T) (node *rig.Node, ulids []string) {
	node = rig.Start(t, enabled)
	client := connect(t, node).Subscribe("#", 1)
	for i, topic := range []string{"plant/1/temp", "plant/2/temp", "plant/2/note", "camera"} {
		client.Publish(topic, payloads[i])
	}
	for _, m := range client.WaitMessages(4) {
		ulids = append(ulids, ulidOf(m))
	}
	settle(t, node)
	return node, ulids
}

func listed(t *testing.T, output string) (ulids []string) {
	t.Helper()
	for _, line := range lines(output) {
		var row archive.Row
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		ulids = append(ulids, row.ULID)
	}
	return ulids
}

func TestGetAndList(t *testing.T) {
	t.Parallel()
	node, ids := startFilled(t)
	for flags, want := range map[string][]string{
		"":                      {ids[3], ids[2], ids[1], ids[0]},
		"--filter plant/+/temp": {ids[1], ids[0]},
		"camera --since 1h":     {ids[3]},
		"--until 1h":            nil,
		"--prefix " + ids[2]:    {ids[2]},
	} {
		result := node.Run(append([]string{"archive", "list", "--json"}, strings.Fields(flags)...)...)
		if got := listed(t, result.Stdout); result.Code != 0 || !slices.Equal(got, want) {
			t.Errorf("list %s gave %+v, want %q", flags, result, want)
		}
	}
	page := node.Run("archive", "list", "--json", "--limit", "3")
	more := append([]string{"archive", "list", "--json"}, strings.Fields(regexp.MustCompile(`--before \w+`).FindString(page.Stderr))...)
	if got := listed(t, page.Stdout+node.Run(more...).Stdout); !slices.Equal(got, []string{ids[3], ids[2], ids[1], ids[0]}) {
		t.Errorf("two pages gave %q", got)
	}

	if code := node.Stop(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	rig.Contains(t, node.MustRun("archive", "list"), "TOPIC", `\x1b[2Jwiped`, "(binary, 2 B)")
	rig.Contains(t, node.MustRun("archive", "get", strings.ToLower(ids[0])), ids[0], "plant/1/temp", "first")
	if raw := node.Run("archive", "get", ids[3], "--raw").Stdout; raw != payloads[3] {
		t.Errorf("the raw payload is %q", raw)
	}
	records, err := csv.NewReader(strings.NewReader(node.Run("archive", "list", "--csv").Stdout)).ReadAll()
	if err != nil || len(records) != 5 || records[1][3] != "/wA=" || records[3][3] != "'=cmd()" {
		t.Errorf("CSV is %q (%v)", records, err)
	}
}

func TestSQLAndRefusals(t *testing.T) {
	t.Parallel()
	node, _ := startFilled(t)
	const endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
	for _, c := range []struct {
		args []string
		code int
		want string
	}{
		{[]string{"sql", "--json", "SELECT count(*) AS n FROM msg WHERE mqtt_match('plant/#', topic);"}, 0, `{"n":3}`},
		{[]string{"sql", "--limit", "2", endless}, 0, "Truncated after 2 rows"},
		{[]string{"sql", "--timeout", "300ms", endless + " WHERE i = 1"}, 1, "timed out"},
		{[]string{"sql", "DELETE FROM msg"}, 2, "read-only"},
		{[]string{"sql", "ATTACH 'other.db' AS other"}, 2, "read-only"},
		{[]string{"sql", "SELECT nope FROM msg"}, 1, "no such column: nope"},
		{[]string{"get", "01ARZ3NDEKTSV4RRFFQ69G5FAV"}, 1, "no archived message"},
		{[]string{"get", "17"}, 2, "26 letters and digits"},
		{[]string{"list", "--since", "noon"}, 2, "such as 15m"},
		{[]string{"list", "--filter", "a#"}, 2, "# must be the last level"},
		{[]string{"list", "--limit", "-1"}, 2, "invalid limit"},
	} {
		if result := node.Run(append([]string{"archive"}, c.args...)...); result.Code != c.code || !strings.Contains(result.Output(), c.want) {
			t.Errorf("%q gave %+v, want %d and %q", c.args, result, c.code, c.want)
		}
	}
	expect(t, node, "SELECT count(*) FROM msg", "4")
}

func TestHTTP(t *testing.T) {
	t.Parallel()
	node, ids := startFilled(t)
	if row, err := admin.Get[archive.Row](t.Context(), node.Admin(), "/api/v1/archive/"+ids[0]); err != nil || row.Payload != "first" {
		t.Errorf("row %+v, error %v", row, err)
	}
	page, err := admin.Get[archive.Page](t.Context(), node.Admin(), "/api/v1/archive?filter=plant/%23&since=1h&limit=1&before="+ids[2])
	if err != nil || len(page.Rows) != 1 || page.Rows[0].ULID != ids[1] || page.Next != ids[1] {
		t.Errorf("page %+v, error %v", page, err)
	}
	for path, want := range map[string]api.Kind{
		"/01ARZ3NDEKTSV4RRFFQ69G5FAV": api.NotFound, "/x": api.Invalid, "?limit=many": api.Invalid, "?limit=0": api.Invalid, "?topic=a": api.Invalid, "?filter=a;b": api.Invalid,
	} {
		_, err := admin.Get[archive.Page](t.Context(), node.Admin(), "/api/v1/archive"+path)
		if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Kind != want {
			t.Errorf("%s: %v, want kind %d", path, err, want)
		}
	}
	if code, _ := node.Get("/api/v1/archive/" + ids[0]); code != http.StatusUnauthorized {
		t.Errorf("status %d without the token", code)
	}
}
