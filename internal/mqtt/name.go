package mqtt

import (
	"unicode"
	"unicode/utf8"

	"holdfast/router"
)

// IsPortableName reports whether every receiver must accept a topic, filter or
// client ID. MQTT lets one hang up on a control character or a non-character,
// and libmosquitto does, at each resend: one such topic stops a queue for good.
func IsPortableName(name string) bool {
	for i := range len(name) {
		if c := name[i]; c < ' ' || c > '~' {
			return isPortableBeyondASCII(name[i:])
		}
	}
	return true
}

// HasPortableProperties reports whether every text among a message's properties passes IsPortableName.
func HasPortableProperties(p router.Properties) bool {
	for key, value := range p.Users() {
		if !IsPortableName(key) || !IsPortableName(value) {
			return false
		}
	}
	return IsPortableName(p.ContentType()) && IsPortableName(p.ResponseTopic())
}

func isPortableBeyondASCII(s string) bool {
	for _, r := range s {
		if unicode.IsControl(r) || unicode.Is(unicode.Noncharacter_Code_Point, r) {
			return false
		}
	}
	return utf8.ValidString(s)
}
