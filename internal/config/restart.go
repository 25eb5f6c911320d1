package config

import (
	"reflect"
	"strconv"
)

// RestartKeys names the keys that differ between two configs and that a reload
// cannot apply.
func RestartKeys(running, next *Config) []string {
	var keys []string
	compare("", schema, false, reflect.ValueOf(running).Elem(), reflect.ValueOf(next).Elem(), func(key string) {
		keys = append(keys, displayKey(key))
	})
	if (running.Admin.TLS.CertFile == "") != (next.Admin.TLS.CertFile == "") { // its certificate can change, but not its protocol
		keys = append(keys, "admin.tls")
	}
	return keys
}

func compare(key string, f *field, fixed bool, a, b reflect.Value, report func(key string)) {
	fixed = fixed || f.restart
	switch {
	case f.children == nil:
		if fixed && !reflect.DeepEqual(a.Interface(), b.Interface()) {
			report(key)
		}
	case a.Kind() == reflect.Slice && a.Len() == b.Len():
		for i := range a.Len() {
			compare(joinKey(key, strconv.Itoa(i)), f, fixed, a.Index(i), b.Index(i), report)
		}
	case a.Kind() == reflect.Slice, a.Kind() == reflect.Pointer && a.IsNil() != b.IsNil():
		if fixed || key == "cluster" {
			report(key)
		}
	case a.Kind() == reflect.Pointer && a.IsNil():
	default:
		a, b = reflect.Indirect(a), reflect.Indirect(b)
		for _, child := range f.children {
			compare(joinKey(key, child.name), child, fixed, a.Field(child.index), b.Field(child.index), report)
		}
	}
}
