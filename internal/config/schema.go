package config

import (
	"reflect"
	"strings"
	"time"
)

// shape is how a key is written.
type shape int

const (
	scalar  shape = iota
	words         // a list of scalars
	section       // a mapping of keys
	records       // a list of mappings
)

// field describes one key. The tree is built from the tags of Config.
type field struct {
	name     string
	index    int // in the enclosing struct
	shape    shape
	kind     string // how a scalar is parsed
	min, max string
	oneOf    []string
	restart  bool
	children []*field
}

var schema = &field{shape: section, children: fieldsOf(reflect.TypeFor[Config]())}

func fieldsOf(t reflect.Type) []*field {
	var fields []*field
	for i := range t.NumField() {
		tag := t.Field(i).Tag
		name, kind, _ := strings.Cut(tag.Get("key"), ",")
		if name == "" {
			continue
		}
		f := &field{
			name: name, index: i, kind: kind, min: tag.Get("min"), max: tag.Get("max"),
			oneOf: strings.Fields(tag.Get("oneof")), restart: tag.Get("reload") == "restart",
		}
		f.describe(t.Field(i).Type)
		fields = append(fields, f)
	}
	return fields
}

func (f *field) describe(t reflect.Type) {
	switch {
	case f.kind != "":
	case t == reflect.TypeFor[Secret]():
		f.kind = "secret"
	case t == reflect.TypeFor[time.Duration]():
		f.kind = "duration"
	case t == reflect.TypeFor[[]string]():
		f.shape = words
	case t.Kind() == reflect.Pointer:
		f.describe(t.Elem())
	case t.Kind() == reflect.Slice:
		f.shape, f.children = records, fieldsOf(t.Elem())
	case t.Kind() == reflect.Struct:
		f.shape, f.children = section, fieldsOf(t)
	case t.Kind() == reflect.Int, t.Kind() == reflect.Uint8:
		f.kind = "count"
	default:
		f.kind = t.Kind().String()
	}
}

// child finds a key whatever its case, _ or -.
func (f *field) child(name string) *field {
	for _, child := range f.children {
		if fold(child.name) == fold(name) {
			return child
		}
	}
	return nil
}

func (f *field) childNames() []string {
	names := make([]string, len(f.children))
	for i, child := range f.children {
		names[i] = child.name
	}
	return names
}

// walk visits every key below f. The key of a list stands for its items too.
func (f *field) walk(key string, visit func(key string, f *field)) {
	for _, child := range f.children {
		visit(joinKey(key, child.name), child)
		child.walk(joinKey(key, child.name), visit)
	}
}

var separators = strings.NewReplacer("_", "", "-", "")

func fold(name string) string { return strings.ToLower(separators.Replace(name)) }

// A key is a path with dots, in which a list item is its index: sessions.0.url.
func joinKey(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

func parentKey(key string) string { return key[:max(0, strings.LastIndexByte(key, '.'))] }
