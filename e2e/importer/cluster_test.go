package importer

import (
	"path/filepath"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func TestAClusterFormsFromOneMembersImport(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, `
sessions: [{name: cloud, url: "`+testenv.StartMosquitto(t).URL()+`", client_id: site1}]
routes: [{name: up, from: local, filter: up/#, to: cloud}, {name: cmd, from: cloud, filter: cmd/#, to: local}]`)
	c.Configure(c.Members...)
	first := c.Members[1]
	first.MustRun("import", "mosquitto-db", filepath.Join(rig.Root(), "internal/cli/mosquittodb/testdata/2.1.2.db"))
	c.Start()
	rig.Contains(t, first.MustRun("ledger", "show", "cloud"), "cmd/#")
	first.Kill()
	leader := c.Leader(c.Others(first)...)
	rig.Connect(t, leader.Address, rig.ClientOptions{ID: "anon2", Persistent: true}).WaitMessages(8)
}
