package access

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"holdfast/internal/files/textfile"
	"holdfast/router"
)

type rights byte

const (
	deny  rights = 0
	read  rights = 1
	write rights = 2
)

var rightsByName = map[string]rights{"deny": deny, "read": read, "write": write, "readwrite": read | write}

type rule struct {
	filter string
	rights rights
	line   *string // where and how the file says it
}

// acl keeps each list with its denials first. The user "" is anonymous.
type acl struct {
	file     string
	byUser   map[string][]rule
	patterns []rule
}

func parseACL(name, text string) (*acl, error) {
	a := &acl{file: filepath.Base(name), byUser: map[string][]rule{}}
	user := ""
	err := textfile.Lines(name, text, func(number int, line string) (err error) {
		source := fmt.Sprintf("%s:%d: %s", a.file, number, line)
		keyword, rest := textfile.CutWord(line)
		switch strings.ToLower(keyword) {
		case "user":
			if user = rest; user == "" {
				err = errors.New("user needs a name")
			}
		case "topic":
			a.byUser[user], err = addRule(a.byUser[user], rest, &source)
		case "pattern":
			a.patterns, err = addRule(a.patterns, rest, &source)
		default:
			// The word is not quoted: this may be the password file, named by mistake.
			err = errors.New("a line starts with user, topic, pattern or #")
		}
		return err
	})
	return a, err
}

// addRule parses "[access] filter". A filter with spaces needs the access word.
func addRule(rules []rule, text string, line *string) ([]rule, error) {
	r := rule{filter: text, rights: read | write, line: line}
	if word, filter := textfile.CutWord(text); filter != "" {
		granted, known := rightsByName[strings.ToLower(word)]
		if !known {
			return rules, fmt.Errorf("%q is not read, write, readwrite or deny", word)
		}
		r = rule{filter: filter, rights: granted, line: line}
	}
	if err := router.ValidateFilter(r.filter); err != nil {
		return rules, fmt.Errorf("filter %q: %w", r.filter, err)
	}
	if r.rights == deny {
		return slices.Insert(rules, 0, r), nil
	}
	return append(rules, r), nil
}

func (a *acl) permissions(clientID, username string) *Permissions {
	p := &Permissions{acl: a, own: a.byUser[username]}
	if strings.ContainsAny(clientID, "+#") || strings.ContainsAny(username, "+#") {
		return p // a wildcard in a name would widen the patterns
	}
	names := strings.NewReplacer("%c", clientID, "%u", username)
	for _, pattern := range a.patterns {
		if username == "" && strings.Contains(pattern.filter, "%u") {
			continue
		}
		filter := names.Replace(pattern.filter)
		if strings.HasPrefix(filter, "$") && pattern.filter[0] != '$' && pattern.rights != deny {
			continue // a name such as $SYS does not open the reserved topics
		}
		p.patterns = append(p.patterns, rule{filter: filter, rights: pattern.rights, line: pattern.line})
	}
	return p
}

// Permissions are one client's rules. They never change, and nil allows everything.
type Permissions struct {
	acl           *acl
	own, patterns []rule
}

// CanRead reports whether a message on the topic may be delivered to the client.
func (p *Permissions) CanRead(topic string) bool { return p == nil || p.allows(topic, read) }

// CanWrite reports whether the client may publish on the topic.
func (p *Permissions) CanWrite(topic string) bool { return p == nil || p.allows(topic, write) }

// ReadRule names the line that decides CanRead, or says that none does.
func (p *Permissions) ReadRule(topic string) string { return p.describe(topic, read, "read") }

// WriteRule names the line that decides CanWrite, or says that none does.
func (p *Permissions) WriteRule(topic string) string { return p.describe(topic, write, "write") }

func (p *Permissions) describe(topic string, wanted rights, verb string) string {
	if p == nil {
		return "there is no acl_file"
	} else if r := p.decide(topic, wanted); r != nil {
		return *r.line
	}
	return "no line of " + p.acl.file + " lets this client " + verb + " the topic"
}

func (p *Permissions) allows(topic string, wanted rights) bool {
	r := p.decide(topic, wanted)
	return r != nil && r.rights != deny
}

func (p *Permissions) decide(topic string, wanted rights) *rule {
	for _, rules := range [...][]rule{p.own, p.patterns} {
		for i := range rules {
			if r := &rules[i]; (r.rights == deny || r.rights&wanted != 0) && r.matches(topic) {
				return r
			}
		}
	}
	return nil
}

// matches gives $share no meaning, as in Mosquitto: rules are about the topics of messages.
func (r rule) matches(topic string) bool {
	return !strings.HasPrefix(r.filter, "$share/") && router.Match(r.filter, topic)
}
