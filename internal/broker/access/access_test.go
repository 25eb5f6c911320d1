package access

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"holdfast/internal/testenv"
)

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	testenv.WriteFile(t, path, text)
	return path
}

// written holds a $7$ and a $6$ entry from mosquitto_passwd 2.0.11.
var written = string(must(os.ReadFile("testdata/passwords")))

func asSaved(text string) []string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	return []string{
		text, "\ufeff" + crlf, strings.TrimSpace(text), "# a comment\n\n  " + strings.ReplaceAll(text, "\n", " \t\n  "),
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)),
	}
}

func accepts(p *Policy, username, password string) bool {
	_, ok := p.Authenticate(username, []byte(password))
	return ok
}

func TestPasswords(t *testing.T) {
	for _, text := range asSaved(written) {
		p := must(Load(file(t, text), ""))
		for login, want := range map[[2]string]bool{
			{"alice", "wonder land"}: true, {"bob", "b:ö$b"}: true,
			{"alice", "wonder"}: false, {"Alice", "wonder land"}: false, {"bob", ""}: false, {"", ""}: false,
			{"nobody", "b:ö$b"}: false, // the password of the decoy
		} {
			if accepts(p, login[0], login[1]) != want {
				t.Errorf("%q: want %v in %q", login, want, text)
			}
		}
	}
	if empty := must(Load(file(t, ""), "")); !empty.HasPasswords() || accepts(empty, "", "") {
		t.Error("an empty password file must admit nobody")
	}
}

func TestCredentialsAfterAnEdit(t *testing.T) {
	path := file(t, "# staff\n"+written)
	before := must(Load(path, ""))
	alice, _ := before.Authenticate("alice", []byte("wonder land"))
	bob, _ := before.Authenticate("bob", []byte("b:ö$b"))
	must(0, os.Chmod(path, 0o640))
	must(0, SetPassword(path, "alice", []byte("new")))
	after := must(Load(path, ""))
	if after.StillValid(alice) || !after.StillValid(bob) || after.StillValid(Credential{}) || !accepts(after, "alice", "new") {
		t.Error("only alice's password should have changed")
	}
	must(0, DeleteUser(path, "bob"))
	if must(Load(path, "")).StillValid(bob) || DeleteUser(path, "bob") == nil {
		t.Error("bob should be gone")
	}
	if text := string(must(os.ReadFile(path))); !strings.HasPrefix(text, "# staff\nalice:$7$") || must(os.Stat(path)).Mode() != 0o640 {
		t.Errorf("the comment and the mode should be kept: %q", text)
	}
}

func TestEditsAtOnceLoseNoUser(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new")
	var edits sync.WaitGroup
	for i := range 8 {
		edits.Go(func() { must(0, SetPassword(path, fmt.Sprint("user", i), []byte("p"))) })
	}
	edits.Wait()
	if got := len(must(Load(path, "")).passwords.byUser); got != 8 || must(os.Stat(path)).Mode() != 0o600 {
		t.Errorf("%d users, mode %v", got, must(os.Stat(path)).Mode())
	}
}

func TestEditRefusals(t *testing.T) {
	for _, name := range []string{"", "a:b", "#a", " a", "a\nb"} {
		if SetPassword(file(t, ""), name, []byte("p")) == nil {
			t.Errorf("user name %q was accepted", name)
		}
	}
	if SetPassword(file(t, "log: {}\n"), "a", []byte("p")) == nil {
		t.Error("another kind of file was edited")
	}
}

const rules = `topic read public/#
pattern write devices/%c/#
pattern %u/inbox
pattern read %c/#
pattern deny devices/+/locked
user alice
topic #
topic deny secret/#
user bob smith
Topic	Read  with space/+
topic write devices/b/locked
topic read $share/g/secret/#
user alice
topic read $SYS/#
`

func TestACL(t *testing.T) {
	for _, text := range asSaved(rules) {
		p := must(Load("", file(t, text)))
		for _, c := range []struct{ client, user, topic, want string }{
			{"c", "", "public/a", "r"}, {"c", "carol", "public/a", ""}, {"c", "", "other", ""},
			{"c", "alice", "a/b", "rw"}, {"c", "alice", "secret/a", ""}, {"secret", "alice", "secret/a", ""},
			{"c", "alice", "$SYS/a", "r"}, {"c", "alice", "$other", ""},
			{"c", "", "devices/c/t", "w"}, {"c", "", "devices/d/t", ""}, {"c", "", "devices/c/locked", ""},
			{"b", "bob smith", "devices/b/locked", "w"}, {"b", "bob smith", "with space/x", "r"}, {"b", "bob smith", "secret/a", ""},
			{"c", "carol", "carol/inbox", "rw"}, {"c", "", "/inbox", ""}, {"%u", "carol", "devices/carol/t", ""},
			{"+", "", "devices/d/t", ""}, {"c", "+", "carol/inbox", ""}, {"$SYS", "", "$SYS/a", ""}, {"$share/g/secret", "", "secret/a", ""},
		} {
			permissions := p.Permissions(c.client, c.user)
			got := map[bool]string{true: "r"}[permissions.CanRead(c.topic)] + map[bool]string{true: "w"}[permissions.CanWrite(c.topic)]
			if got != c.want {
				t.Errorf("%+v: got %q", c, got)
			}
		}
	}
	if !must(Load("", "")).Permissions("c", "").CanWrite("a") || must(Load("", file(t, ""))).Permissions("c", "").CanRead("a") {
		t.Error("no ACL file allows everything, and an empty one nothing")
	}
}

func TestEveryBadLineIsNamed(t *testing.T) {
	passwords := file(t, "carol:hunter2\nhunter2\n"+written+strings.Replace(written, "alice", "bob", 1)[:60]+"\n"+strings.Replace(written, "alice", "bob", 1))
	acl := file(t, "topic raed a\nuser\ntopic a/#/b\ntopic\ncarol:hunter2\n")
	_, err := Load(passwords, acl)
	got := fmt.Sprint(err)
	for _, want := range []string{
		passwords + `:1: user "carol"`, passwords + ":2: ", passwords + ":5: ", passwords + `:6: user "bob" has another password on line 4`,
		acl + `:1: "raed"`, acl + ":2: ", acl + ":3: ", acl + ":4: ", acl + ":5: ",
	} {
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("want %q, and no password, in:\n%s", want, got)
		}
	}
}

func FuzzFiles(f *testing.F) {
	f.Add(rules, "c", "devices/c/t")
	f.Add(written, "alice", "a")
	f.Fuzz(func(t *testing.T, text, name, topic string) {
		if p, err := parsePasswords("f", text); err == nil && len(p.byUser) > strings.Count(text, ":$") {
			t.Error("a user has no hash")
		}
		a, err := parseACL("f", text+"\nuser fuzzed\ntopic deny #\n")
		if err == nil && !strings.HasPrefix(topic, "$") && a.permissions(name, "fuzzed").CanRead(topic) {
			t.Error("a grant beat the user's denial")
		}
	})
}
