package config

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// RoutesDigest is the same for configs that route alike. It leaves out the keys that
// have their defaults, so that a version with a new key agrees with one without.
func (c *Config) RoutesDigest() string {
	settings := func(r Route) map[string]string {
		values := map[string]string{}
		visitScalars("", schema.child("routes"), reflect.ValueOf(r), func(key string, _ *field, value reflect.Value) {
			values[key] = fmt.Sprintf("%#v", value)
		})
		return values
	}
	initial := settings(DefaultRoute())
	lines := make([]string, len(c.Routes))
	for i, route := range c.Routes {
		values := settings(route)
		for key, value := range values {
			if value == initial[key] {
				delete(values, key)
			}
		}
		lines[i] = fmt.Sprint(values) // sorted by key
	}
	return hashLines(lines)
}

// SessionsDigest is the same for configs whose sessions are the same to their upstreams. Addresses and secrets are no part of it.
func (c *Config) SessionsDigest() string {
	lines := make([]string, len(c.Sessions))
	for i, s := range c.Sessions {
		lines[i] = fmt.Sprintf("%q %q %s %s", s.Name, s.ClientID, s.Mode, s.Protocol)
	}
	return hashLines(lines)
}

func hashLines(lines []string) string {
	slices.Sort(lines)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(lines, "\n"))))
}
