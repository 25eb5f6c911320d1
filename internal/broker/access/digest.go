package access

import (
	"crypto/sha256"
	"fmt"
)

// Digests returns a hash of the users and one of the rules. Comments, line
// endings and the order of users leave them alone; an absent file gives "".
func (p *Policy) Digests() (users, rules string) {
	if p.HasPasswords() {
		users = digest(fmt.Sprintf("%#v", p.passwords.byUser)) // fmt sorts a map's keys
	}
	if p != nil && p.acl != nil {
		rules = digest(fmt.Sprintf("%#v", *p.acl))
	}
	return users, rules
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
