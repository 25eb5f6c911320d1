package access

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"holdfast/internal/files/textfile"
)

// ValidateUsername reports why a name cannot stand in a password file.
func ValidateUsername(name string) error {
	if name == "" || name[0] == '#' || name != strings.TrimSpace(name) || len(name) > 65535 || !utf8.ValidString(name) ||
		strings.ContainsFunc(name, func(r rune) bool { return r == ':' || r == '\ufeff' || unicode.IsControl(r) }) {
		return fmt.Errorf("%q cannot be a user name; use no colon or control character, no # first, and no space at either end", name)
	}
	return nil
}

// SetPassword adds a user to a password file or changes its password. It creates
// a missing file, and keeps all other lines.
func SetPassword(path, username string, password []byte) error {
	if err := ValidateUsername(username); err != nil {
		return err
	}
	return edit(path, func(lines []string) ([]string, error) {
		position := slices.IndexFunc(lines, isEntryOf(username))
		if position < 0 {
			position = len(lines)
		}
		lines = slices.DeleteFunc(lines, isEntryOf(username))
		return slices.Insert(lines, position, username+":"+newHash(password).encode()), nil
	})
}

// DeleteUser removes a user from a password file.
func DeleteUser(path, username string) error {
	return edit(path, func(lines []string) ([]string, error) {
		if !slices.ContainsFunc(lines, isEntryOf(username)) {
			return nil, fmt.Errorf("%s has no user %q; check the spelling, which is case-sensitive", path, username)
		}
		return slices.DeleteFunc(lines, isEntryOf(username)), nil
	})
}

func isEntryOf(username string) func(line string) bool {
	return func(line string) bool {
		name, _, ok := cutEntry(line)
		return ok && name == username
	}
}

// edit rewrites the file in one step, under a lock that keeps two edits from losing each other.
func edit(path string, change func(lines []string) ([]string, error)) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	_ = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX) // not every file system locks folders
	text, err := textfile.Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := parsePasswords(path, text); err != nil && !strings.Contains(text, ":$") {
		return fmt.Errorf("%s is not a file of hashed passwords, so it was left alone; name another file", path)
	}
	var lines []string
	if text != "" {
		lines = strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	}
	if lines, err = change(lines); err != nil {
		return err
	}
	return errors.Join(replace(path, strings.Join(append(lines, ""), "\n")), dir.Sync())
}

// replace keeps the file's owner and mode, so that the service can still read what root has edited.
func replace(path, text string) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.WriteString(text)
	if old, statErr := os.Stat(path); statErr == nil {
		owner := old.Sys().(*syscall.Stat_t)
		err = errors.Join(err, file.Chown(int(owner.Uid), int(owner.Gid)), file.Chmod(old.Mode().Perm()))
	}
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
