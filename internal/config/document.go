package config

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/knadh/koanf/maps"
	"go.yaml.in/yaml/v3"
)

// layer is a koanf provider of one source's settings, by canonical key. Every
// value is text as it was written, a string or a []string, because koanf's own
// conversions lose information. List items are keyed by index, so that a later
// layer changes one of them and leaves the rest.
type layer map[string]any

func (l layer) Read() (map[string]any, error) { return maps.Unflatten(l, "."), nil }

func (layer) ReadBytes() ([]byte, error) { return nil, errors.ErrUnsupported }

// document reads a parsed file against the schema.
type document struct {
	*loader
	settings layer
}

func (l *loader) fileLayer(content []byte) layer {
	d := document{loader: l, settings: layer{}}
	if top := l.parseText(content); top != nil {
		d.readSection("", schema, top)
	}
	return d.settings
}

func (l *loader) at(line int) origin { return origin{source: l.name, line: line} }

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func (d document) read(key string, f *field, node *yaml.Node) {
	switch {
	case isNull(node) && node.Value != "": // null, spelled out, means unset
		delete(d.origins, key)
	case f.shape == section:
		d.readSection(key, f, node)
	case f.shape == records:
		d.readRecords(key, f, node)
	case f.shape == words:
		d.readWords(key, node)
	default:
		if text, ok := d.scalar(key, node); ok {
			d.settings[key] = text
		}
	}
}

func (d document) readSection(key string, f *field, node *yaml.Node) {
	if isNull(node) {
		return
	}
	if node.Kind != yaml.MappingNode {
		d.failAt(d.at(node.Line), key, "expected `key: value` lines here, with a space after the colon; the keys are %s",
			strings.Join(f.childNames(), ", "))
		return
	}
	d.readKeys(key, f, node, map[*yaml.Node]bool{})
}

// readKeys reads a mapping's own keys, and then those that << merges in and that are still unset.
func (d document) readKeys(parent string, f *field, mapping *yaml.Node, seen map[*yaml.Node]bool) {
	seen[mapping] = true
	var merged []*yaml.Node
	firstLine := map[*field]int{}
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		name, value := mapping.Content[i], resolve(mapping.Content[i+1])
		child := f.child(name.Value)
		switch {
		case name.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case name.Tag == "!!merge":
			merged = append(merged, value)
		case child == nil:
			d.failUnknown(parent, f, name)
		case firstLine[child] > 0:
			d.problems = append(d.problems, d.at(name.Line).problem(joinKey(parent, child.name),
				"duplicate key: it is also on line "+strconv.Itoa(firstLine[child])+"; keep one of them"))
		default:
			firstLine[child] = name.Line
			if key := joinKey(parent, child.name); !d.isWritten(key) {
				d.origins[key] = d.at(name.Line)
				d.read(key, child, value)
			}
		}
	}
	for _, other := range merged {
		if other = resolve(other); other.Kind != yaml.MappingNode {
			d.failAt(d.at(other.Line), joinKey(parent, "<<"), "only a mapping can be merged")
		} else if !seen[other] {
			d.readKeys(parent, f, other, seen)
		}
	}
}

func (d document) failUnknown(parent string, f *field, name *yaml.Node) {
	// In {password:secret} the value is part of the key, and must not be shown.
	written := name.Value
	var advice string
	if end := strings.IndexAny(written, ":= \u00a0"); end > 0 && f.child(written[:end]) != nil {
		written, advice = written[:end], "write a colon and a plain space after it"
	} else if strings.ContainsRune(written, '\u00a0') {
		advice = "replace the no-break spaces on this line with plain ones"
	} else if homes := homesOf(written); len(homes) > 0 && nearest(written, f.childNames()) == "" {
		advice = "it belongs under " + strings.Join(homes, " or ") + "; check the indentation"
	} else {
		advice = suggest(written, f.childNames())
	}
	d.problems = append(d.problems, d.at(name.Line).problem(joinKey(parent, written), "unknown key; "+advice))
}

// homesOf lists the sections that have a key of this name.
func homesOf(name string) []string {
	var homes []string
	if schema.child(name) != nil {
		homes = append(homes, "the top level")
	}
	schema.walk("", func(key string, f *field) {
		if f.child(name) != nil {
			homes = append(homes, key)
		}
	})
	return homes
}

func (d document) readRecords(key string, f *field, node *yaml.Node) {
	if isNull(node) {
		delete(d.origins, key)
		return
	}
	if node.Kind != yaml.SequenceNode {
		d.fail(key, "expected a list; start each item with `- %s: ...`", f.children[0].name)
		return
	}
	for i, item := range node.Content {
		itemKey := joinKey(key, strconv.Itoa(i))
		d.origins[itemKey] = d.at(item.Line)
		d.readSection(itemKey, f, resolve(item))
	}
}

func (d document) readWords(key string, node *yaml.Node) {
	items := node.Content
	if node.Kind != yaml.SequenceNode {
		items = []*yaml.Node{node} // one item needs no brackets
	}
	if isNull(node) && !unquotedHash.MatchString(d.lineOf(key)) {
		return
	}
	list := []string{}
	for i, item := range items {
		itemKey := joinKey(key, strconv.Itoa(i))
		d.origins[itemKey] = d.at(item.Line)
		if text, ok := d.scalar(itemKey, resolve(item)); ok {
			list = append(list, text)
		}
	}
	d.settings[key] = list
}

var unquotedHash = regexp.MustCompile(`[:-]\s+#(\S|\s*$|\s+#)`)

func (d document) lineOf(key string) string {
	return d.lines[min(max(d.originOf(key).line, 1), len(d.lines))-1]
}

func (d document) scalar(key string, node *yaml.Node) (string, bool) {
	switch {
	case node.Kind != yaml.ScalarNode:
		d.fail(key, "expected one value, not a list or a mapping; if it is text, put it in quotes")
	case node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str":
		d.fail(key, "a value that starts with ! is a YAML tag; put it in quotes")
	case isNull(node) && strings.Contains(d.lineOf(key), "#"):
		d.fail(key, `has no value, because an unquoted # starts a comment; put the value in quotes, as in "#"`)
	case isNull(node):
		d.fail(key, "has no value; give it one, or remove the key")
	case isCurlyQuoted(node):
		d.fail(key, `the value stands in typographic quotes; use plain ones, as in "value"`)
	default:
		return d.expand(key, restoreBraces.Replace(node.Value))
	}
	return "", false
}

func isCurlyQuoted(node *yaml.Node) bool {
	return node.Style == 0 && node.Column > 0 && slices.ContainsFunc([]string{"“", "„", "‘"}, func(quote string) bool {
		return strings.HasPrefix(node.Value, quote)
	})
}
