package archive

import (
	"fmt"
	"strings"
	"unicode"
)

// oneStatement returns the only SQL statement in text, without its comments and
// semicolon, so that it can stand in parentheses inside another.
func oneStatement(text string) (string, error) {
	var statement strings.Builder
	for ended := false; text != ""; {
		token := text[:tokenLength(text)]
		text = text[len(token):]
		switch {
		case strings.HasPrefix(token, "--"), strings.HasPrefix(token, "/*"):
			statement.WriteByte(' ')
		case token == ";":
			ended = true
		case strings.Contains(token, "\x00"):
			return "", fmt.Errorf("%w SQL: it holds a NUL character", ErrInvalid)
		case !ended:
			statement.WriteString(token)
		case strings.TrimSpace(token) != "":
			return "", fmt.Errorf("%w SQL: give one statement at a time", ErrInvalid)
		}
	}
	if trimmed := strings.TrimSpace(statement.String()); trimmed != "" {
		return trimmed, nil
	}
	return "", fmt.Errorf("%w SQL: it is empty; try \"SELECT count(*) FROM msg\"", ErrInvalid)
}

var delimiters = [][2]string{{"--", "\n"}, {"/*", "*/"}, {"'", "'"}, {`"`, `"`}, {"`", "`"}, {"[", "]"}}

// tokenLength measures the comment or quoted text at the start, or else one byte.
func tokenLength(text string) int {
	for _, pair := range delimiters {
		if rest, found := strings.CutPrefix(text, pair[0]); found {
			_, after, _ := strings.Cut(rest, pair[1])
			return len(text) - len(after)
		}
	}
	return 1
}

func firstKeyword(statement string) string {
	rest := strings.TrimLeftFunc(statement, unicode.IsLetter)
	return strings.ToUpper(statement[:len(statement)-len(rest)])
}
