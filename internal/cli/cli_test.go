package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestEscape(t *testing.T) {
	for text, want := range map[string]string{
		"plant/ä \"x\"": "plant/ä \"x\"",
		"\x1b[2J\n\t":   `\x1b[2J\n\t`,
		"\xff\u202e":    `\xff\u202e`,
	} {
		if got := Escape(text); got != want {
			t.Errorf("Escape(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestExitCode(t *testing.T) {
	failure := errors.New("failure")
	for want, err := range []error{nil, failure, fmt.Errorf("wrapped: %w", Usage(failure))} {
		if got := ExitCode(err); got != want {
			t.Errorf("ExitCode(%v) = %d, want %d", err, got, want)
		}
	}
}

func TestConfirm(t *testing.T) {
	for answer, want := range map[string]bool{"y\n": true, "YES": true, "": false, "\n": false, "no\n": false} {
		if err := Confirm(t.Context(), strings.NewReader(answer), io.Discard, "Go on?"); (err == nil) != want {
			t.Errorf("answer %q: %v", answer, err)
		}
	}
}

func TestAnInterruptLeavesThePrompt(t *testing.T) {
	silent, keyboard := io.Pipe()
	defer keyboard.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	var shown strings.Builder
	if err := Confirm(ctx, silent, &shown, "Go on?"); err == nil || shown.String() != "Go on? [y/N] \n" {
		t.Errorf("showed %q and returned %v", &shown, err)
	}
}
