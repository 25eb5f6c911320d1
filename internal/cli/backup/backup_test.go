package backup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/durability"
	"holdfast/internal/config"
	"holdfast/internal/files/datadir"
	"holdfast/internal/testenv"
	"holdfast/router"
)

const goldenBackup = "testdata/v1"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func expectRetained(t *testing.T, cfg *config.Config, want int) {
	t.Helper()
	report, err := durability.Verify(cfg.Durability.DataDir)
	if err != nil || report.Retained != want || len(report.Damage) > 0 {
		t.Fatalf("the restored log: %+v, %v", report, err)
	}
}

func copyOfGolden(t *testing.T) string {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(goldenBackup)))
	return dir
}

func TestAStoppedNodeIsBackedUpAndRestoredElsewhere(t *testing.T) {
	source, target, dir := config.DefaultIn(t.TempDir()), config.DefaultIn(t.TempDir()), filepath.Join(t.TempDir(), "new", "copy")
	target.Durability.DataDir = filepath.Join(t.TempDir(), "another disk")
	log, err := durability.Open(durability.Options{Dir: source.Durability.DataDir})
	check(t, err)
	tx := log.Begin()
	check(t, tx.Append(&router.Message{Topic: "t", Payload: []byte("v")}, nil, true))
	tx.Commit()
	check(t, log.Close())

	_, err = Take(t.Context(), source, dir)
	check(t, err)
	_, err = Restore(t.Context(), target, dir)
	check(t, err)
	check(t, datadir.CheckRestored(target.DataDir))
	expectRetained(t, target, 1)
}

func TestTheGoldenBackupRestores(t *testing.T) {
	cfg := config.DefaultIn(t.TempDir())
	restored, err := Restore(t.Context(), cfg, goldenBackup)
	if err != nil || len(restored.Parts) != 3 {
		t.Fatalf("%+v, %v", restored, err)
	}
	expectRetained(t, cfg, 2)
}

func TestABadBackupRestoresNothing(t *testing.T) {
	for _, c := range []struct{ file, content, want string }{
		{nodeIDName, "changed", "does not match its checksum"},
		{manifestName, "{", "is damaged"},
		{manifestName, `{"version": 2, "files": 7}`, "newer Holdfast"},
		{manifestName, `{"version": 1, "files": [{"name": "log/../../outside"}]}`, "no backup holds"},
		{manifestName, `{"version": 1, "files": [{"name": "archive.db"}]}`, "no such file"},
	} {
		dir, home := copyOfGolden(t), t.TempDir()
		testenv.WriteFile(t, filepath.Join(dir, c.file), c.content)
		_, err := Restore(t.Context(), config.DefaultIn(home), dir)
		expectError(t, err, c.want)
		if left, _ := firstEntry(home); left != "" {
			t.Fatalf("%s was left behind", left)
		}
	}
	_, err := Restore(t.Context(), config.DefaultIn(t.TempDir()), t.TempDir())
	expectError(t, err, "no backup or an unfinished one")
}

func TestASharedLedgerThatSurvivedIsKept(t *testing.T) {
	cfg, shared := config.DefaultIn(t.TempDir()), filepath.Join(t.TempDir(), "shared.db")
	cfg.Stores.ManagedSubscriptions.Path = shared
	testenv.WriteFile(t, shared, "newer")
	restored, err := Restore(t.Context(), cfg, goldenBackup)
	if content, _ := os.ReadFile(shared); err != nil || string(content) != "newer" || len(restored.Notes) != 1 {
		t.Fatalf("%+v, %v, ledger %q", restored, err, content)
	}
}

func TestAnInterruptedRestoreIsNoticed(t *testing.T) {
	dir := t.TempDir()
	testenv.WriteFile(t, filepath.Join(dir, datadir.RestoreMarker), "")
	expectError(t, datadir.CheckRestored(dir), "has not finished")
}

func FuzzManifest(f *testing.F) {
	golden, err := os.ReadFile(filepath.Join(goldenBackup, manifestName))
	check(f, err)
	f.Add(golden)
	f.Fuzz(func(t *testing.T, content []byte) {
		manifest, err := parseManifest(content)
		for _, file := range manifest.Files {
			if err == nil && !filepath.IsLocal(file.Name) {
				t.Fatalf("accepted %q", file.Name)
			}
		}
	})
}
