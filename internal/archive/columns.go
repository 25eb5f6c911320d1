package archive

import (
	"bytes"
	"encoding/json"
	"slices"
	"unicode/utf8"

	"holdfast/router"
)

func ulidOf(m *router.Message) string {
	id, _ := m.Properties.User(ulidProperty)
	return id
}

// isText is false for a NUL as well, since SQLite's string functions stop at one.
func isText(payload []byte) bool {
	return utf8.Valid(payload) && bytes.IndexByte(payload, 0) < 0
}

// headersJSON returns the user properties as a JSON object with keys in the
// order they came, or "" if there are none. The row's own ULID has its column.
func headersJSON(properties router.Properties, exclude []string) string {
	if slices.Contains(exclude, "#") {
		return ""
	}
	var keys []string
	values := map[string][]string{}
	for key, value := range properties.Users() {
		if key == ulidProperty || slices.Contains(exclude, key) {
			continue
		}
		if values[key] == nil {
			keys = append(keys, key)
		}
		values[key] = append(values[key], value)
	}
	if len(keys) == 0 {
		return ""
	}
	object := make([]byte, 0, len(properties)+16)
	for _, key := range keys {
		object = append(appendJSONString(append(object, ','), key), ':')
		object = appendJSONValues(object, values[key])
	}
	object[0] = '{'
	return string(append(object, '}'))
}

func appendJSONValues(out []byte, values []string) []byte {
	if len(values) == 1 {
		return appendJSONString(out, values[0])
	}
	start := len(out)
	for _, value := range values {
		out = appendJSONString(append(out, ','), value)
	}
	out[start] = '['
	return append(out, ']')
}

// appendJSONString leaves <, > and & as they are, so that LIKE finds them.
func appendJSONString(out []byte, text string) []byte {
	if !slices.ContainsFunc([]byte(text), func(c byte) bool { return c < ' ' || c > '~' || c == '"' || c == '\\' }) {
		return append(append(append(out, '"'), text...), '"')
	}
	buffer := bytes.NewBuffer(out)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string into memory cannot fail
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}
