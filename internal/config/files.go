package config

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"holdfast/internal/broker/access"
	"holdfast/internal/files/textfile"
)

// sources maps files to digests of their content. A missing file's is zero.
type sources map[string]digest

type digest [sha256.Size]byte

func digestOf(content []byte) digest { return sha256.Sum256(content) }

// Files lists the config file and those that it refers to: certificates, keys,
// secrets, and the password and ACL files.
func (c *Config) Files() []string {
	var files []string
	if c.Path != "" {
		files = append(files, c.Path)
	}
	visitScalars("", schema, reflect.ValueOf(c).Elem(), func(_ string, f *field, value reflect.Value) {
		if f.kind == "file" && value.String() != "" {
			files = append(files, value.String())
		}
	})
	slices.Sort(files)
	return slices.Compact(files)
}

// Fingerprint is equal for two configs that were loaded from files with the same content.
func (c *Config) Fingerprint() string {
	sum := sha256.New()
	for _, path := range slices.Sorted(maps.Keys(c.sources)) {
		_, _ = fmt.Fprintf(sum, "%q %x\n", path, c.sources[path])
	}
	return hex.EncodeToString(sum.Sum(nil))
}

func visitScalars(key string, f *field, value reflect.Value, visit func(key string, f *field, value reflect.Value)) {
	switch {
	case f.children == nil:
		visit(key, f, value)
	case value.Kind() == reflect.Slice:
		for i := range value.Len() {
			visitScalars(joinKey(key, strconv.Itoa(i)), f, value.Index(i), visit)
		}
	case value.Kind() == reflect.Pointer && value.IsNil():
	default:
		for _, child := range f.children {
			visitScalars(joinKey(key, child.name), child, reflect.Indirect(value).Field(child.index), visit)
		}
	}
}

// readFiles reads and checks every file that c refers to.
func (l *loader) readFiles(c *Config) {
	l.readAdmin(&c.Admin)
	for i, listener := range c.Broker.Listeners {
		l.readTLS(itemKey("broker.listeners", i)+".tls", listener.TLS)
	}
	for i := range c.Sessions {
		s, key := &c.Sessions[i], itemKey("sessions", i)
		l.readTLS(key+".tls", s.TLS)
		l.readSecret(key+".password", &s.Password, &s.PasswordFile)
	}
	store := &c.Stores.ManagedSubscriptions
	l.readTLS(storeKey+".tls", store.TLS)
	l.readSecret(storeKey+".password", &store.Password, &store.PasswordFile)
	l.readClusterSecret(c.Cluster)
	if _, ok := l.readFile("broker.password_file", c.Broker.PasswordFile); ok {
		_, err := access.Load(c.Broker.PasswordFile, "")
		l.failEachLine("broker.password_file", err)
	}
	if _, ok := l.readFile("broker.acl_file", c.Broker.ACLFile); ok {
		_, err := access.Load("", c.Broker.ACLFile)
		l.failEachLine("broker.acl_file", err)
	}
}

func (l *loader) failEachLine(key string, err error) {
	if err == nil {
		return
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		l.problems = append(l.problems, l.originOf(key).problem(key, line))
	}
}

func (l *loader) readFile(key, path string) ([]byte, bool) {
	if path == "" {
		return nil, false
	}
	content, err := textfile.ReadBytes(path)
	switch {
	case errors.Is(err, os.ErrPermission):
		l.fail(key, "%v; let the user that runs Holdfast read it", err)
	case err != nil:
		l.fail(key, "%v; check the path, which starts at the config file's folder if it is relative", err)
	default:
		l.sources[path] = digestOf(content)
	}
	return content, err == nil
}

// readSecret fills a secret from its _file form. Of the two forms, one from the
// environment beats the other from the file.
func (l *loader) readSecret(key string, secret *Secret, path *string) {
	fileKey := key + "_file"
	if secret.IsSet() && *path != "" {
		switch inline, file := l.origins[key].isEnv, l.origins[fileKey].isEnv; {
		case inline == file:
			l.fail(fileKey, "a password is given too; keep only one of them")
		case inline:
			*path = ""
		}
	}
	content, ok := l.readFile(fileKey, *path)
	if !ok {
		return
	}
	text, err := textfile.Decode(content)
	if err != nil {
		text = string(content) // MQTT passwords may be binary
	} else {
		text = strings.TrimRight(text, "\n")
	}
	switch {
	case text == "":
		l.fail(fileKey, "%s is empty; write the secret into it", *path)
	case len(text) > maxStringBytes:
		l.fail(fileKey, "%s is longer than the 65,535 bytes that MQTT allows; check the path", *path)
	}
	*secret = NewSecret(text)
}

func (l *loader) readTLS(key string, t *TLS) {
	if t == nil {
		return
	}
	t.contents = map[string]Secret{}
	read := func(name, path string) bool {
		content, ok := l.readFile(key+"."+name, path)
		if text, err := textfile.Decode(content); ok && err == nil {
			content = []byte(text)
		}
		if ok {
			t.contents[path] = NewSecret(string(content))
		}
		return ok
	}
	if hasCert, hasKey := read("cert_file", t.CertFile), read("key_file", t.KeyFile); hasCert && hasKey {
		if _, err := t.keyPair(); err != nil {
			l.fail(key+".cert_file", "%v; replace both files together", err)
		}
	}
	for _, authority := range [][2]string{{"ca_file", t.CAFile}, {"client_ca_file", t.ClientCAFile}} {
		if name, path := authority[0], authority[1]; read(name, path) {
			if _, err := t.pool(path); err != nil {
				l.fail(key+"."+name, "%v; convert a DER file with `openssl x509 -inform der`", err)
			}
		}
	}
	if read("crl_file", t.CRLFile) {
		l.checkRevocations(key, t)
	}
	l.checkTLSChoices(key, t)
}
