package mosquittodb

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"math/bits"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"holdfast/durability"
	"holdfast/internal/config"
	"holdfast/internal/testenv"
)

// anHourLater is an hour after the files in testdata were written.
var anHourLater = time.Unix(1798227930, 0).Add(time.Hour)

const site = `
sessions: [{name: cloud, url: "mqtt://upstream.example", client_id: site1}]
routes:
  - {name: up, from: local, filter: up/#, to: cloud, add_prefix: site1/}
  - {name: cmd, from: cloud, filter: cmd/#, to: local}
`

func load(t *testing.T, text string) *config.Config {
	t.Helper()
	cfg, err := config.Parse([]byte(text), filepath.Join(t.TempDir(), "holdfast.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func golden(t testing.TB, version string) []byte {
	content, err := os.ReadFile("testdata/" + version + ".db")
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// queued lists each queue's payloads after the index of its first entry.
func queued(t *testing.T, cfg *config.Config) string {
	t.Helper()
	log, err := durability.Open(cfg.Durability.LogOptions())
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	var lines []string
	for _, q := range log.Queues("") {
		entries, err := q.Peek(durability.ReadOptions{MaxCount: 100, MaxBytes: 1 << 20}, nil)
		if err != nil {
			t.Fatal(err)
		} else if len(entries) == 0 {
			continue
		}
		line := fmt.Sprint(q.Name(), " ", entries[0].Index)
		for _, e := range entries {
			line += " " + string(e.Message.Payload)
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

func TestEveryVersionGivesTheSameState(t *testing.T) {
	for _, version := range []string{"1.6.8", "2.0.11", "2.1.2"} {
		t.Run(version, func(t *testing.T) {
			cfg := load(t, site)
			report, err := importAt(t.Context(), cfg, "testdata/"+version+".db", anHourLater)
			if err != nil {
				t.Fatal(err)
			}
			expect(t, queued(t, cfg), `client/anon1 1 one two held
client/anon2 1 a b c one two first second held
client/half 2 b c
client/panel 1 one two held
outbox/cloud/up 1 first second`)
			expect(t, fmt.Sprint(report.Retained, report.Sessions, report.Subscriptions, report.Queued, report.Released, report.Bridges, report.Seeded),
				"2 5 6 16 1 [{local.site1 cloud 2 0}] [{cloud [cmd/#]}]")
			expect(t, fmt.Sprint(report.LeftOut), fmt.Sprint([]LeftOut{{leftExpired, 4}, {leftEndedSession, 1}, {leftInEndedSession, 4}}))
		})
	}
}

func TestStaleUserNamesAreNotBelieved(t *testing.T) {
	db, err := parse(golden(t, "2.0.11"))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, text := range []string{"{}", "broker: {allow_anonymous: false}"} {
		im := importer{db: db, cfg: load(t, text)}
		for _, c := range db.clients[1:4] {
			got = append(got, fmt.Sprintf("%s:%s:%t", c.id, c.username, im.userInDoubt(c)))
		}
	}
	expect(t, fmt.Sprint(got), "[anon1::false anon2:uplink:true panel:alice:true anon1::false anon2:uplink:false panel:alice:false]")
}

func TestTimesOfABigEndianMachine(t *testing.T) {
	const moment = 1798227930
	for _, stored := range []uint64{moment, bits.ReverseBytes64(moment)} {
		c := cursor{rest: binary.BigEndian.AppendUint64(nil, stored)}
		expect(t, fmt.Sprint(c.unixTime()), fmt.Sprint(moment))
	}
}

func TestABridgeWithNoRouteLosesNothing(t *testing.T) {
	for text, want := range map[string]string{
		"{}":                                     "[{local.site1  0 2}]",
		strings.Replace(site, "up/#", "up/x", 1): "[{local.site1 cloud 1 1}]",
		strings.Replace(site, "client_id: site1", "client_id: new, mosquitto_local_clientid: local.site1", 1): "[{local.site1 cloud 2 0}]",
	} {
		cfg := load(t, text)
		report, err := importAt(t.Context(), cfg, "testdata/2.1.2.db", anHourLater)
		if err != nil {
			t.Fatal(err)
		}
		expect(t, fmt.Sprint(report.Bridges), want)
		if parked := report.Bridges[0].Parked > 0; parked != strings.Contains(queued(t, cfg), "dead/letters") || parked != strings.Contains(report.String(), "dlq redrive") {
			t.Errorf("dead letters and report disagree:\n%s", report)
		}
	}
}

func listing(t *testing.T, dir string) (names []string) {
	t.Helper()
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		names = append(names, path)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func TestAFailedImportChangesNothing(t *testing.T) {
	whole := string(golden(t, "2.0.11"))
	for name, c := range map[string]struct{ config, content, want string }{
		"empty":           {site, "", "it is empty"},
		"text":            {site, "listener 1883\n", "not a mosquitto.db"},
		"SQLite":          {site, "SQLite format 3\x00 and so on", "persist-sqlite"},
		"newer":           {site, whole[:22] + "\x07" + whole[23:], "format 7"},
		"header only":     {site, whole[:23], "cut short"},
		"cut in a record": {site, whole[:len(whole)-3], "cut short"},
		"cut between":     {site, whole[:strings.Index(whole, "local.site1")-32], "seems cut short"},
		"zeroed":          {site, whole[:len(whole)-64] + strings.Repeat("\x00", 64), "damaged at byte"},
		"no log":          {"durability: {enabled: false}", whole, "durability.enabled"},
		"no room":         {"dead_letters: {max_bytes: 1}\ndurability: {data_dir: else/where}", whole, "dead_letters.max_bytes"},
		"used folder":     {"data_dir: .", whole, "is not empty"},
	} {
		cfg := load(t, c.config)
		dir := filepath.Dir(cfg.Path)
		testenv.WriteFile(t, dir+"/mosquitto.db", c.content)
		before := listing(t, dir)
		if _, err := importAt(t.Context(), cfg, dir+"/mosquitto.db", anHourLater); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
		expect(t, fmt.Sprint(name, listing(t, dir)), fmt.Sprint(name, before))
	}
}

func TestMergedQueuesKeepTheirOrderAndSharePayloads(t *testing.T) {
	for seed := range uint64(200) {
		random, conflicting := rand.New(rand.NewPCG(seed, 0)), seed%2 == 0
		messages := make([]message, 20)
		queues, want, got := make([]*queue, 5), map[*queue][]delivery{}, map[*queue][]delivery{}
		for i := range queues {
			q := &queue{}
			for at := range messages {
				if conflicting {
					at = random.IntN(len(messages))
				}
				if random.IntN(2) == 0 {
					q.rest = append(q.rest, delivery{message: &messages[at]})
				}
			}
			queues[i], want[q] = q, q.rest
		}
		writes := 0
		_ = mergeQueues(queues, func(group []*queue) error {
			writes++
			for _, q := range group {
				got[q] = append(got[q], group[0].rest[0])
			}
			return nil
		})
		for _, q := range queues {
			if !slices.Equal(got[q], want[q]) || !conflicting && writes > len(messages) {
				t.Fatalf("seed %d: %d writes, got %v, want %v", seed, writes, got[q], want[q])
			}
		}
	}
}

// FuzzImport checks that whatever parses can be written, and is all accounted for.
func FuzzImport(f *testing.F) {
	for _, version := range []string{"1.6.8", "2.0.11", "2.1.2"} {
		f.Add(golden(f, version))
	}
	cfg, err := config.Parse([]byte(site+"durability: {enabled: false}"), "")
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		db, err := parse(content)
		if err != nil {
			return
		}
		im := &importer{ctx: t.Context(), cfg: cfg, db: db, nowUnixMs: anHourLater.UnixMilli(), report: newReport()}
		if err := im.writeLog(); err != nil {
			t.Fatal(err)
		}
		stored, reported := 0, im.report.Queued
		for _, q := range im.log.Queues("") {
			stored += q.Len()
		}
		for _, b := range im.report.Bridges {
			reported += b.Queued + b.Parked
		}
		expect(t, fmt.Sprint(stored), fmt.Sprint(reported))
	})
}
