package outbox

import (
	"bytes"
	"encoding/json"

	"holdfast/durability"
)

// letterFilter selects letters by route and reason. An empty one matches all.
type letterFilter struct {
	route, reason string
	// spelled are the fields as a matching letterHeader has them, since decoding that takes most of a scan's time.
	spelled [][]byte
}

func newLetterFilter(route, reason string) letterFilter {
	f := letterFilter{route: route, reason: reason}
	for key, value := range map[string]string{"route": route, "reason": reason} {
		if value != "" {
			quoted, _ := json.Marshal(value) // a string always encodes
			f.spelled = append(f.spelled, append([]byte(`"`+key+`":`), quoted...))
		}
	}
	return f
}

// mayMatch is true of a letter of an unknown version, so that decoding reports it.
func (f letterFilter) mayMatch(entry *durability.Entry) bool {
	for _, field := range f.spelled {
		if (entry.Tag == letterVersion || entry.Tag == letterVersion2) && !bytes.Contains(entry.Message.Properties, field) {
			return false
		}
	}
	return true
}

func (f letterFilter) matches(letter *Letter) bool {
	return (f.route == "" || letter.Route.Name == f.route) && (f.reason == "" || letter.Reason == f.reason)
}
