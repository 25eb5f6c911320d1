package access

import (
	"fmt"
	"os"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

const certificateListener = `
    - address: %s
      use_identity_as_username: true
      tls: {cert_file: %s, key_file: %s, client_ca_file: %s}
`

func TestAClaimedNameInheritsNoCertificatesSession(t *testing.T) {
	authority, secure, plain := testenv.NewAuthority(t), testenv.FreeAddress(t), testenv.FreeAddress(t)
	server := authority.Issue("server")
	s := startSite(t, fmt.Sprintf("broker:\n  listeners:\n    - address: %s"+certificateListener,
		plain, secure, server.CertFile, server.KeyFile, authority.File), "")
	pump := rig.ClientOptions{ID: "pump", Persistent: true, TLS: authority.ClientTLS(authority.Issue("pump"))}
	claimed := rig.ClientOptions{ID: "pump", Persistent: true, Username: "pump"}
	rig.Connect(t, secure, pump).Subscribe("t", 1).Close()
	rig.Connect(t, plain, rig.ClientOptions{ID: "p"}).Publish("t", "private")
	s.Kill()
	s.Start()

	if rig.Connect(t, plain, claimed).Connack.SessionPresent {
		t.Error("a name that nothing checked has resumed the session")
	}
	rig.Connect(t, secure, pump).ExpectPayloads("private")
}

func TestWithdrawingAnAuthorityDropsOnlyItsClients(t *testing.T) {
	kept, withdrawn, address := testenv.NewAuthority(t), testenv.NewAuthority(t), testenv.FreeAddress(t)
	server, bundle := kept.Issue("server"), t.TempDir()+"/authorities.pem"
	trust := func(authorities ...*testenv.Authority) {
		var text []byte
		for _, authority := range authorities {
			pem, err := os.ReadFile(authority.File)
			if err != nil {
				t.Fatal(err)
			}
			text = append(text, pem...)
		}
		testenv.WriteFile(t, bundle, string(text))
	}
	trust(kept, withdrawn)
	s := startSite(t, fmt.Sprintf("broker:\n  listeners:"+certificateListener, address, server.CertFile, server.KeyFile, bundle), "")
	stays := rig.Connect(t, address, rig.ClientOptions{ID: "stays", TLS: kept.ClientTLS(kept.Issue("a"))}).Subscribe("t", 1)
	goes := rig.Connect(t, address, rig.ClientOptions{ID: "goes", TLS: kept.ClientTLS(withdrawn.Issue("b"))})

	trust(kept)
	s.MustRun("reload")
	waitDropped(t, goes)
	stays.Publish("t", "still connected")
	stays.ExpectPayloads("still connected")
}
