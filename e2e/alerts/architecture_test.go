package alerts

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
)

func TestEveryFunctionInTheArchitectureExists(t *testing.T) {
	t.Parallel()
	var source strings.Builder
	for _, folder := range []string{"durability", "outbox", "internal/broker", "internal/dispatch", "internal/upstream", "internal/upstream/link"} {
		files, _ := filepath.Glob(filepath.Join(rig.Root(), folder, "*.go"))
		for _, file := range files {
			content, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			source.Write(content)
		}
	}
	names := regexp.MustCompile("`(\\w+)\\.(\\w+)`").FindAllStringSubmatch(read(t, "docs/architecture.md"), -1)
	if len(names) < 20 {
		t.Errorf("the walk through the code names only %d functions", len(names))
	}
	for _, name := range names {
		if !strings.Contains(source.String(), " *"+name[1]+") "+name[2]+"(") {
			t.Errorf("there is no method %s", name[0])
		}
	}
}
