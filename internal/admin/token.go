package admin

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"holdfast/internal/files/atomicfile"
	"holdfast/internal/files/textfile"
)

// EnsureTokens reads the tokens, and generates those whose files are missing. readFile may be empty.
func EnsureTokens(fullFile, readFile string) (tokens Tokens, err error) {
	if tokens.Full, err = EnsureToken(fullFile); err != nil || readFile == "" {
		return tokens, err
	}
	if tokens.Read, err = EnsureToken(readFile); err != nil {
		return tokens, fmt.Errorf("admin.read_token_file: %w", err)
	} else if tokens.Read == tokens.Full {
		return tokens, fmt.Errorf("%s holds the same token as %s, which may do everything; delete it, and a new one is generated", readFile, fullFile)
	}
	return tokens, nil
}

// EnsureToken returns the token in the file, and creates the file if it is missing.
func EnsureToken(path string) (string, error) {
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
			err = atomicfile.Write(path, []byte(rand.Text()+"\n"), 0o600)
		}
		if err != nil {
			return "", fmt.Errorf("create the admin token: %w; name a file in a place that this user can write", err)
		}
	}
	return readToken(path)
}

func readToken(path string) (string, error) {
	content, err := textfile.Read(path)
	if errors.Is(err, os.ErrPermission) {
		return "", fmt.Errorf("read the admin token: %w; run this as the user that Holdfast runs as", err)
	} else if err != nil {
		return "", fmt.Errorf("read the admin token: %w", err)
	}
	token := strings.TrimSpace(content)
	if token == "" {
		return "", fmt.Errorf("the admin token file %s is empty; put a token in it, or delete it and restart to generate one", path)
	}
	return token, nil
}
