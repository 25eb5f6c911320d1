package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"holdfast/internal/files/textfile"
)

// While the text is parsed, private-use characters stand for the braces of
// ${NAME}, which would otherwise end a {flow: mapping}. Values are put in only
// afterwards, so they can never change the file's structure.
var (
	variable      = regexp.MustCompile(`\$\{(\w+(?::-[^}\n]*)?)\}`)
	restoreBraces = strings.NewReplacer("\uf8f0", "{", "\uf8f1", "}")
	yamlError     = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)
	topLevelKey   = regexp.MustCompile(`(?m)^["']?[A-Za-z]`)
)

var (
	// layoutSpace is the indentation, the key and the end of a line, where text
	// copied from a web page has no-break spaces.
	layoutSpace = regexp.MustCompile(`(?m)^[ \x{a0}-]*(?:"?[\w-]+"?[ \x{a0}]*:[ \x{a0}]+)?|[ \x{a0}]+$`)
	// stringOrComment matches strings too, so that a // inside one is left alone.
	stringOrComment = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|(?:^|\s)(?://.*|/\*(?s:.*?)\*/)`)
)

// withoutJSONComments drops the comments that .NET and editors allow in JSON, and keeps the line numbers.
func withoutJSONComments(text string) string {
	return stringOrComment.ReplaceAllStringFunc(text, func(match string) string {
		if match[0] == '"' {
			return match
		}
		return " " + strings.Repeat("\n", strings.Count(match, "\n"))
	})
}

// parseText returns the file's top node, or nil after reporting why there is none.
func (l *loader) parseText(content []byte) *yaml.Node {
	text, err := textfile.Decode(content)
	if bad, ok := errors.AsType[*textfile.EncodingError](err); ok {
		l.failAt(l.at(bad.Line), "", "%v", err)
		return nil
	}
	text = variable.ReplaceAllString(text, "$$\uf8f0${1}\uf8f1")
	text = layoutSpace.ReplaceAllStringFunc(text, func(layout string) string { return strings.ReplaceAll(layout, "\u00a0", " ") })
	if plain := withoutJSONComments(text); looksLikeJSON(plain) {
		text = plain
	}
	l.lines = strings.Split(text, "\n")
	if looksLikeJSON(text) && json.Valid([]byte(text)) {
		return parseJSON(text)
	}
	documents, err := parseYAML(text)
	switch {
	case err != nil:
		l.failSyntax(text, err)
		if l.lenient {
			return salvage(text)
		}
	case len(documents) == 0:
		l.failAt(l.at(0), "", "the file is empty; finish saving it, or write {} to run with the defaults")
	case len(documents) > 1:
		l.failAt(l.at(documents[1].Line), "", "a second YAML document starts here; remove the --- above it")
	default:
		return documents[0]
	}
	return nil
}

func parseYAML(text string) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if top := document.Content[0]; !isNull(top) {
			documents = append(documents, top)
		}
	}
}

func (l *loader) failSyntax(text string, err error) {
	var inJSON *json.SyntaxError
	if looksLikeJSON(text) && errors.As(json.Unmarshal([]byte(text), new(struct{})), &inJSON) {
		line := 1 + strings.Count(text[:max(0, inJSON.Offset-1)], "\n")
		l.failAt(l.at(line), "", "not valid JSON: %v; check the commas, quotes and brackets", inJSON)
		return
	}
	line, message := l.faultyLine(err), yamlError.ReplaceAllString(err.Error(), "$2")
	advice := "check the indentation, and put quotes around a value that holds : # * or brackets"
	switch written := l.lines[line-1]; {
	case strings.HasPrefix(message, "unknown anchor"):
		message, advice = "unknown anchor", "put quotes around a value that starts with *" // the name may be a password
	case strings.HasPrefix(strings.TrimLeft(written, " "), "\t"):
		advice = "indent with spaces, not tabs"
	case strings.HasPrefix(written, "```"):
		advice = "remove the ``` lines around the config"
	case strings.ContainsRune(written, '\u00a0'):
		advice = "replace the no-break spaces on this line with plain ones"
	}
	l.failAt(l.at(line), "", "not valid YAML: %s; %s", message, advice)
}

// faultyLine finds the first line at which the file fails in this way. The
// parser's own number is often where the enclosing block began.
func (l *loader) faultyLine(err error) int {
	low, high := 1, len(l.lines)
	for low < high {
		middle := (low + high) / 2
		if _, got := parseYAML(strings.Join(l.lines[:middle], "\n") + "\n"); got != nil && got.Error() == err.Error() {
			high = middle
		} else {
			low = middle + 1
		}
	}
	if match := yamlError.FindStringSubmatch(err.Error()); l.lines[low-1] == "" && match != nil {
		if reported, err := strconv.Atoi(match[1]); err == nil {
			return min(max(reported, 1), low)
		}
	}
	return low
}

func looksLikeJSON(text string) bool {
	rest, ok := strings.CutPrefix(strings.TrimSpace(text), "{")
	return ok && strings.HasPrefix(strings.TrimSpace(rest), `"`)
}

// salvage returns the top-level keys that are intact in a file with a syntax error.
func salvage(text string) *yaml.Node {
	if looksLikeJSON(text) {
		return parseJSON(text)
	}
	top := &yaml.Node{Kind: yaml.MappingNode}
	starts := append(topLevelKey.FindAllStringIndex(text, -1), []int{len(text)})
	for i, start := range starts[:len(starts)-1] {
		// Trailing junk belongs to the block above it, so drop lines until the block parses.
		block := text[start[0]:starts[i+1][0]]
		for tries := 0; tries < 20 && block != ""; tries++ {
			if documents, _ := parseYAML(block); len(documents) == 1 && documents[0].Kind == yaml.MappingNode {
				top.Content = append(top.Content, documents[0].Content...)
				break
			}
			block = block[:max(0, strings.LastIndexByte(block, '\n'))]
		}
	}
	return top
}

// parseJSON builds the nodes itself, because the YAML parser refuses some valid
// JSON, such as surrogate pairs. It returns what came before any error.
func parseJSON(text string) *yaml.Node {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	outside := &yaml.Node{}
	open, line, offset := []*yaml.Node{outside}, 1, int64(0)
	for {
		token, err := decoder.Token()
		if err != nil {
			return outside.Content[0]
		}
		line += strings.Count(text[offset:decoder.InputOffset()], "\n")
		offset = decoder.InputOffset()
		node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: fmt.Sprint(token), Line: line}
		parent := open[len(open)-1]
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			node.Kind, open = yaml.MappingNode, append(open, node)
		case json.Delim('['):
			node.Kind, open = yaml.SequenceNode, append(open, node)
		case nil:
			node.Tag, node.Value = "!!null", "null"
		}
		parent.Content = append(parent.Content, node)
	}
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }
