package textfile

import (
	"errors"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestDecode(t *testing.T) {
	for _, saved := range []string{
		"a\nä", "\ufeffa\r\nä", "a\rä", "a\r\r\nä\x1a", "\ufeffa\n\ufeffä",
		"\xff\xfea\x00\n\x00\xe4\x00", "\xfe\xff\x00a\x00\n\x00\xe4",
	} {
		if got, err := Decode([]byte(saved)); got != "a\nä" || err != nil {
			t.Errorf("Decode(%q) = %q, %v", saved, got, err)
		}
	}
}

func TestDecodeNamesTheLineThatIsNotText(t *testing.T) {
	for _, saved := range []string{"a\n\xe4", "a\r\n\x00\x00", "\xff\xfea\x00\n\x00b"} {
		_, err := Decode([]byte(saved))
		if bad, ok := errors.AsType[*EncodingError](err); !ok || bad.Line != 2 {
			t.Errorf("Decode(%q): %#v", saved, err)
		}
	}
}

func TestUTF16WithoutAMarkIsRefused(t *testing.T) {
	if text, err := Decode([]byte("a\x00\n\x00")); err == nil || !strings.Contains(err.Error(), "byte-order mark") {
		t.Errorf("got %q, %v", text, err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("\xff\xfea\x00\r\x00"))
	f.Fuzz(func(t *testing.T, saved []byte) {
		if text, err := Decode(saved); err == nil && (!utf8.ValidString(text) || strings.ContainsAny(text, "\r\x00")) {
			t.Errorf("Decode(%q) = %q", saved, text)
		}
	})
}

func TestAFileOfTheWrongKindGetsAShortAnswer(t *testing.T) {
	err := Lines("f", strings.Repeat("x\n", 50), func(int, string) error { return errors.New("bad") })
	if lines := strings.Split(err.Error(), "\n"); len(lines) != 11 || lines[10] != "f: and 40 more lines with errors" {
		t.Error(err)
	}
}
