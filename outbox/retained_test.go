package outbox

import (
	"errors"
	"fmt"
	"testing"
)

func TestOwedTagFormat(t *testing.T) {
	laneTag := encodeTag(goldenLetter.Route)
	tag := encodeOwedTag(7, laneTag)
	expectGolden(t, "owed-tag-v1.txt", fmt.Sprintf("%q\n", tag))
	if entry, got, err := decodeOwedTag(tag); err != nil || entry != 7 || got != laneTag {
		t.Fatalf("decoded %d and %q: %v", entry, got, err)
	}
	if _, _, err := decodeOwedTag("2" + tag[1:]); !errors.Is(err, errUnknownFormat) {
		t.Fatalf("a newer tag gave %v", err)
	}
}
