package broker

import (
	"os"
	"path/filepath"
	"testing"

	"holdfast/durability"
	"holdfast/internal/mqtt"
)

// backUp restarts the broker, and returns the function that stops it and goes back to this moment.
func (r *rig) backUp() (restore func()) {
	r.stop()
	backup := r.TempDir()
	r.must(os.CopyFS(backup, os.DirFS(r.logOptions.Dir)))
	r.must(os.WriteFile(filepath.Join(backup, durability.RewoundMarker), nil, 0o600))
	return func() {
		r.stop()
		r.logOptions.Dir = backup
	}
}

func TestRestore(t *testing.T) {
	check(t, []rule{
		{"publisher", "a packet ID that the backup holds swallows nothing, and later ones count again", func(r *rig) {
			r.connect("s", persistent).subscribe("t", 1).disconnect()
			begin := func(payload string, dup bool) {
				publisher := r.connect("p", persistent)
				publisher.expectAck(mqtt.PUBREC, publisher.write(mqtt.Publish{Topic: "t", Payload: []byte(payload), QoS: 2, PacketID: 1, Dup: dup}))
			}
			begin("old", false)
			r.backUp()()
			r.start()
			r.stop()
			begin("new", true)
			r.crash()
			begin("new", true)
			r.connect("s", persistent).expectOnly("old", "new")
		}},
		{"subscriber", "a packet ID that it may hold is released before a new message has it", func(r *rig) {
			r.connect("s", persistent).subscribe("t", 2).disconnect()
			restore := r.backUp()
			c := r.connect("s", persistent)
			r.connect("p").publish(message("t", "forgotten", 2))
			held := c.peek("forgotten").PacketID
			restore()
			r.connect("p").publish(message("t", "new", 2))
			r.crash()
			c = r.connect("s", persistent).expectSession(true)
			c.expectAck(mqtt.PUBREL, held)
			equal(r, "packet ID", c.peek("new").PacketID, held)
			c.ack(mqtt.PUBCOMP, held)
			c.ping()
			r.expectQueued(1)
			c.drop()
			r.connect("s", persistent).expectOnly("new")

			c = r.connect("later", persistent).subscribe("u", 2)
			r.connect("p").publish(message("u", "plain", 2))
			c.expectOnly("plain")
		}},
	})
}
