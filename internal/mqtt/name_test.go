package mqtt

import "testing"

func TestPortableNames(t *testing.T) {
	for _, name := range []string{"", "a b/~", "\u00a0", "größe/温度", "\ufeff", "\ufffd", "\ufdcf", "\ufdf0", "\U0001f321"} {
		if !IsPortableName(name) {
			t.Errorf("%+q is refused", name)
		}
	}
	for _, bad := range []string{"\x00", "\n", "\x1f", "\x7f", "\u0080", "\u009f", "\ufdd0", "\ufdef", "\ufffe", "\uffff", "\U0010ffff", "\xff", "\xed\xa0\x80"} {
		for _, name := range []string{bad, "a" + bad, "é" + bad + "a"} {
			if IsPortableName(name) {
				t.Errorf("%+q is accepted", name)
			}
		}
	}
}
