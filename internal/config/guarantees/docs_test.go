package guarantees

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"holdfast/internal/config"
	"holdfast/internal/testenv"
)

func TestTheCloudExamplesPassCheck(t *testing.T) {
	page, err := os.ReadFile("../../../docs/clouds.md")
	if err != nil {
		t.Fatal(err)
	}
	dir, device := t.TempDir(), testenv.NewAuthority(t).Issue("site-1")
	for name, target := range map[string]string{"device.crt": device.CertFile, "device.key": device.KeyFile} {
		if err := os.Symlink(target, filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	testenv.WriteFile(t, filepath.Join(dir, "upstream.secret"), "secret")
	t.Setenv("THINGSBOARD_TOKEN", "token")
	examples := regexp.MustCompile("(?s)\n## ([^\n]+)\n\n```yaml\n(.*?)```").FindAllSubmatch(page, -1)
	if len(examples) != 6 {
		t.Fatalf("found %d examples", len(examples))
	}
	for _, example := range examples {
		path := filepath.Join(dir, "holdfast.yaml")
		testenv.WriteFile(t, path, string(example[2]))
		if c, err := config.Load(path); err != nil {
			t.Errorf("%s: %v", example[1], err)
		} else if warnings := Analyze(c).Warnings; len(warnings) > 0 {
			t.Errorf("%s: %q", example[1], warnings)
		}
	}
}
