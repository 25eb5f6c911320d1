package archive

import (
	"strings"
	"testing"
)

// With the log's share and the rounding to the disk's blocks, this is the figure in the manual.
func TestALoneRowWritesLittle(t *testing.T) {
	t.Parallel()
	const rows, mostBytesEach = 20, 13_000
	n := newNode(t).start()
	n.publish("site/sensor", "first")
	n.settle()
	before := fileBytes(n.Path)
	for range rows {
		n.publish("site/sensor", strings.Repeat("x", 100))
		n.settle()
	}
	if each := (fileBytes(n.Path) - before) / rows; each > mostBytesEach {
		t.Errorf("a commit of one row writes %d bytes", each)
	}
}
