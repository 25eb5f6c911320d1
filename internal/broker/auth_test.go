package broker

import (
	"crypto/sha512"
	"encoding/base64"
	"testing"

	"holdfast/internal/mqtt"
)

// passwords writes a file in which each user's password is "secret".
func (r *rig) passwords(users ...string) {
	content := ""
	for _, name := range users {
		content += passwordLine(name, "secret", "twelve bytes")
	}
	r.config.PasswordFile = r.file(content)
}

func passwordLine(name, password, salt string) string {
	hash := sha512.Sum512([]byte(password + salt))
	return name + ":$6$" + base64.StdEncoding.EncodeToString([]byte(salt)) + "$" + base64.StdEncoding.EncodeToString(hash[:]) + "\n"
}

func TestAccessRules(t *testing.T) {
	alice, bob := user("alice", "secret"), user("bob", "secret")
	// restrict lets alice do anything, and bob only what the lines say.
	restrict := func(r *rig, bobsLines string) {
		r.passwords("alice", "bob")
		r.config.ACLFile = r.file("user alice\ntopic #\nuser bob\n" + bobsLines)
	}
	check(t, []rule{
		{"allow_anonymous", "is needed beyond loopback, with or without a user name", func(r *rig) {
			equal(r, "CONNACK", r.dial("0.0.0.0:1883").hello("a"), mqtt.NotAuthorized)
			equal(r, "CONNACK", r.dial("0.0.0.0:1883").hello("a", alice), mqtt.NotAuthorized)
			r.config.AllowAnonymous = new(true)
			r.reload()
			equal(r, "CONNACK", r.dial("0.0.0.0:1883").hello("a"), mqtt.Success)
		}},
		{"password_file", "admits only its users, and a refusal takes nothing over", func(r *rig) {
			r.passwords("alice")
			c := r.connect("a", alice)
			r.expectRefusal(mqtt.BadUsernameOrPassword, "a", user("alice", "wrong"))
			r.expectRefusal(mqtt.BadUsernameOrPassword, "a", bob, v311)
			r.expectRefusal(mqtt.NotAuthorized, "a")
			c.ping()
		}},
		{"acl_file", "a denied publish reaches nobody, on any version", func(r *rig) {
			restrict(r, "topic read #")
			watcher := r.connect("w", alice).subscribe("#", 1)
			for qos := range byte(3) {
				r.connect("old", bob, v311).publish(retained("t", "x", qos)).disconnect()
			}
			equal(r, "PUBREC", r.connect("new", bob).try(retained("t", "x", 2)), mqtt.NotAuthorized)
			watcher.subscribe("#", 1).expectNothing()
			r.expectLost(refusedNotAuthorized, 4)
		}},
		{"acl_file", "reads are checked for live, retained and shared messages", func(r *rig) {
			restrict(r, "topic read open")
			publisher := r.connect("p", alice).publish(retained("t", "retained", 1))
			denied := r.connect("b", bob).subscribe("#", 1).subscribe("$share/g/t", 1)
			member := r.connect("a", alice).subscribe("$share/g/t", 1)
			publisher.count(1, 2).publish(message("open", "open", 1))
			denied.expectOnly("open")
			member.expectOnly("1", "2")
		}},
		{"acl_file", "covers wills", func(r *rig) {
			restrict(r, "topic write open")
			watcher := r.connect("w", alice).subscribe("#", 1)
			r.connect("b", bob, will(0)).drop()
			watcher.expectNothing()
		}},
		{"client ID", "another user neither inherits nor discards a session, also after a crash", func(r *rig) {
			r.passwords("alice", "bob")
			r.connect("id", alice, persistent).subscribe("t", 1).disconnect()
			r.connect("p", alice).count(1, 1)
			r.connect("id", bob).disconnect()
			r.connect("id", bob, persistent).expectSession(false).expectNothing()
			r.crash()
			intruder := r.connect("id", bob, persistent)
			intruder.expectNothing()
			r.connect("id", alice, persistent).expectOnly("1")
			intruder.expectDisconnect(mqtt.SessionTakenOver)
		}},
		{"client ID", "a user name that nothing checks does not split a session", func(r *rig) {
			r.connect("id", user("token-1", ""), persistent).disconnect()
			r.connect("id", user("token-2", ""), persistent).expectSession(true)
		}},
		{"reload", "drops only the clients that are no longer allowed", func(r *rig) {
			r.passwords("alice", "bob")
			r.config.AllowAnonymous = new(true)
			kept, removed, nameless := r.connect("a", alice), r.connect("b", bob), r.connect("c")
			r.passwords("alice")
			r.config.AllowAnonymous = nil
			r.reload()
			removed.expectDisconnect(mqtt.NotAuthorized)
			nameless.expectDisconnect(mqtt.NotAuthorized)
			kept.ping()
		}},
		{"reload", "a password that is only hashed anew keeps its clients, and a changed one does not", func(r *rig) {
			r.passwords("alice", "bob")
			kept, changed := r.connect("a", alice), r.connect("b", bob)
			for _, salt := range []string{"another salt", "and one more"} {
				r.config.PasswordFile = r.file(passwordLine("alice", "secret", salt) + passwordLine("bob", "new", salt))
				r.reload()
				kept.ping()
			}
			changed.expectDisconnect(mqtt.NotAuthorized)
		}},
		{"reload", "a new ACL applies to subscriptions and to what is already queued", func(r *rig) {
			restrict(r, "topic read #")
			live := r.connect("live", bob).subscribe("#", 1)
			r.connect("absent", bob, persistent).subscribe("#", 1).disconnect()
			publisher := r.connect("p", alice).count(1, 1).publish(message("open", "open", 1))
			live.expectOnly("1", "open")
			restrict(r, "topic read open")
			r.reload()
			publisher.count(2, 2)
			live.expectNothing()
			r.connect("absent", bob, persistent).expectOnly("open")
			r.expectLost(droppedNotAuthorized, 1)
			r.expectQueued(0)
		}},
	})
}
