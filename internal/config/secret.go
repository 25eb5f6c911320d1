package config

import "unique"

// Secret is a value that formatting, logging and JSON never show. Equal
// secrets compare equal. The zero Secret is empty.
type Secret struct {
	// A handle is a pointer, so even a dump by reflection shows only an address.
	value unique.Handle[string]
}

// NewSecret wraps a value.
func NewSecret(value string) Secret {
	if value == "" {
		return Secret{}
	}
	return Secret{value: unique.Make(value)}
}

// IsSet reports whether the secret is not empty.
func (s Secret) IsSet() bool { return s != Secret{} }

// Reveal returns the value, to be sent to the peer that asks for it.
func (s Secret) Reveal() string {
	if !s.IsSet() {
		return ""
	}
	return s.value.Value()
}

// String hides the value.
func (s Secret) String() string {
	if !s.IsSet() {
		return ""
	}
	return "[redacted]"
}

// MarshalText hides the value.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }
