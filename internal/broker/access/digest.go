package access

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// Digests returns a hash of the users and one of the rules. Comments, line
// endings and the order of lines leave them alone; an absent file gives "".
func (p *Policy) Digests() (users, rules string) {
	if p.HasPasswords() {
		var lines []string
		for user, h := range p.passwords.byUser {
			lines = append(lines, fmt.Sprintf("%q %d %x %x", user, h.iterations, h.salt, h.digest))
		}
		users = hashLines(lines)
	}
	if p != nil && p.acl != nil {
		var lines []string
		for user, own := range p.acl.byUser {
			for _, r := range own {
				lines = append(lines, fmt.Sprintf("topic %q %d %q", user, r.rights, r.filter))
			}
		}
		for _, r := range p.acl.patterns {
			lines = append(lines, fmt.Sprintf("pattern %d %q", r.rights, r.filter))
		}
		rules = hashLines(lines)
	}
	return users, rules
}

func hashLines(lines []string) string {
	slices.Sort(lines)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(lines, "\n"))))
}
