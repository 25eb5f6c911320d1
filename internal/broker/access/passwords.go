package access

import (
	"errors"
	"fmt"
	"strings"

	"holdfast/internal/files/textfile"
)

type passwords struct {
	byUser map[string]hash
	// decoy is checked for an unknown user, so that timing does not tell who exists.
	decoy hash
}

func parsePasswords(name, text string) (*passwords, error) {
	p := &passwords{byUser: map[string]hash{}}
	firstLine := map[string]int{}
	err := textfile.Lines(name, text, func(number int, line string) error {
		username, encoded, ok := cutEntry(line)
		if !ok {
			return errors.New("expected user:hash; remove the line, or start it with #")
		}
		h, err := parseHash(encoded)
		if err != nil {
			return fmt.Errorf("user %q: %w; set it again with `holdfast passwd`", username, err)
		}
		if earlier, repeated := p.byUser[username]; repeated && earlier != h {
			return fmt.Errorf("user %q has another password on line %d; remove one", username, firstLine[username])
		}
		p.byUser[username], firstLine[username], p.decoy = h, number, h
		return nil
	})
	return p, err
}

func cutEntry(line string) (username, encodedHash string, ok bool) {
	username, encodedHash, ok = strings.Cut(line, ":")
	username = strings.TrimSpace(username)
	return username, strings.TrimSpace(encodedHash), ok && username != ""
}
