// Package access decides who may connect, read and write, from password and ACL
// files in Mosquitto's formats.
package access

import (
	"errors"

	"holdfast/internal/files/textfile"
)

// Policy is the content of a password file and an ACL file. It never changes,
// and a nil Policy has neither file.
type Policy struct {
	passwords *passwords
	acl       *acl
}

// Load reads both files, and reports every bad line. An empty name means no such file.
func Load(passwordFile, aclFile string) (*Policy, error) {
	var p Policy
	var passwordErr, aclErr error
	if passwordFile != "" {
		p.passwords, passwordErr = load(passwordFile, parsePasswords)
	}
	if aclFile != "" {
		p.acl, aclErr = load(aclFile, parseACL)
	}
	if err := errors.Join(passwordErr, aclErr); err != nil {
		return nil, err
	}
	return &p, nil
}

func load[Content any](path string, parse func(name, text string) (*Content, error)) (*Content, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	return parse(path, text)
}

// Credential is a password that was accepted, kept for Renew. The zero
// Credential belongs to a client that proved nothing.
type Credential struct {
	username, password string
	hash               hash
}

// String keeps the password out of logs.
func (c Credential) String() string { return c.username }

// HasPasswords reports whether there is a password file, even an empty one.
func (p *Policy) HasPasswords() bool { return p != nil && p.passwords != nil }

// Authenticate checks a password. It is slow on purpose, so call it outside any
// lock. Without a password file it accepts nobody.
func (p *Policy) Authenticate(username string, password []byte) (Credential, bool) {
	if !p.HasPasswords() {
		return Credential{}, false
	}
	stored, known := p.passwords.byUser[username]
	if !known {
		stored = p.passwords.decoy
	}
	if !stored.matches(password) || !known {
		return Credential{}, false
	}
	return Credential{username: username, password: string(password), hash: stored}, true
}

// StillValid reports whether the entry that accepted c is unchanged in this
// policy. Without a password file there is nothing to contradict any credential.
func (p *Policy) StillValid(c Credential) bool {
	if !p.HasPasswords() {
		return true
	}
	stored, known := p.passwords.byUser[c.username]
	return known && stored == c.hash
}

// Renew checks a credential that is not StillValid: a file that was generated
// again has new salts for the same passwords. It is as slow as Authenticate.
func (p *Policy) Renew(c Credential) (Credential, bool) {
	return p.Authenticate(c.username, []byte(c.password))
}

// Permissions returns what a client may do. An anonymous client has the user
// name "". The result is nil, which allows everything, if there is no ACL file.
func (p *Policy) Permissions(clientID, username string) *Permissions {
	if p == nil || p.acl == nil {
		return nil
	}
	return p.acl.permissions(clientID, username)
}
