// Package textfile reads the small text files that people edit, however their
// editor saved them.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 64 << 20

// ReadBytes returns a file's content. Its error names the file and the cause.
func ReadBytes(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, cannotRead(path, err)
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err == nil && len(content) > maxFileBytes {
		err = errors.New("it is larger than 64 MiB")
	}
	if err != nil {
		return nil, cannotRead(path, err)
	}
	return content, nil
}

func cannotRead(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot read %s: %w", path, err)
}

// Read returns a file's text as Decode gives it.
func Read(path string) (string, error) {
	content, err := ReadBytes(path)
	if err != nil {
		return "", err
	}
	text, err := Decode(content)
	if bad, ok := errors.AsType[*EncodingError](err); ok {
		return "", fmt.Errorf("%s:%d: %w", path, bad.Line, err)
	}
	return text, err
}

// EncodingError reports bytes that are not text. Guessing a legacy code page
// would silently change topics and user names.
type EncodingError struct{ Line int }

func (*EncodingError) Error() string {
	return "this line is not UTF-8 or UTF-16 text, or lacks the byte-order mark that UTF-16 needs; save the file as UTF-8"
}

// NewReader reads r as UTF-8: it drops a byte-order mark, and converts UTF-16 that has one.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Decode turns UTF-8, or UTF-16 with a byte-order mark, into UTF-8 with no mark
// and with \n ending each line. Its only error is an *EncodingError.
func Decode(content []byte) (string, error) {
	decoded, err := io.ReadAll(NewReader(bytes.NewReader(content)))
	if err != nil {
		return "", &EncodingError{Line: 1}
	}
	text := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(string(decoded))
	lines := strings.Split(strings.TrimSuffix(text, "\x1a"), "\n") // DOS tools end a file with Ctrl-Z
	// The decoder turns damage into U+FFFD, which only valid UTF-8 can hold on purpose.
	validUTF8 := utf8.Valid(content)
	for i, line := range lines {
		if strings.ContainsRune(line, 0) || !validUTF8 && strings.ContainsRune(line, utf8.RuneError) {
			return "", &EncodingError{Line: i + 1}
		}
		lines[i] = strings.TrimLeft(line, "\ufeff") // files joined with cat have marks in the middle
	}
	return strings.Join(lines, "\n"), nil
}

// maxProblems keeps a file of the wrong kind from flooding the terminal and the log.
const maxProblems = 10

// Lines calls visit with each trimmed line that is neither blank nor a # comment.
// It returns all of visit's errors, each with the file's name and the line.
func Lines(name, text string, visit func(number int, line string) error) error {
	var problems []error
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		if err := visit(i+1, line); err != nil {
			problems = append(problems, fmt.Errorf("%s:%d: %w", name, i+1, err))
		}
	}
	if omitted := len(problems) - maxProblems; omitted > 1 {
		problems = append(problems[:maxProblems], fmt.Errorf("%s: and %d more lines with errors", name, omitted))
	}
	return errors.Join(problems...)
}

// CutWord splits a trimmed line into its first word and the trimmed rest.
func CutWord(line string) (word, rest string) {
	end := strings.IndexAny(line, " \t\u00a0")
	if end < 0 {
		return line, ""
	}
	return line[:end], strings.TrimSpace(line[end:])
}
