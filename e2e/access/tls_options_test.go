package access

import (
	"fmt"
	"strings"
	"testing"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/api"
	"holdfast/internal/testenv"
)

func TestRevokingACertificateDropsOnlyItsClient(t *testing.T) {
	t.Parallel()
	authority, address, crl := testenv.NewAuthority(t), testenv.FreeAddress(t), t.TempDir()+"/crl.pem"
	server, lost := authority.Issue("server"), authority.Issue("lost")
	testenv.WriteFile(t, crl, authority.Revoke())
	node := rig.Start(t, fmt.Sprintf("broker:\n  listeners:"+certificateListener, address, server.CertFile, server.KeyFile, authority.File+", crl_file: "+crl))
	stays := rig.Connect(t, address, rig.ClientOptions{ID: "stays", TLS: authority.ClientTLS(authority.Issue("kept"))}).Subscribe("t", 1)
	stolen := rig.ClientOptions{ID: "goes", TLS: authority.ClientTLS(lost)}
	goes := rig.Connect(t, address, stolen)

	testenv.WriteFile(t, crl, authority.Revoke(lost))
	node.MustRun("reload")
	waitDropped(t, goes)
	if _, err := rig.Dial(t, address, stolen); err == nil {
		t.Error("the revoked certificate got in again")
	}
	stays.Publish("t", "still connected")
	stays.ExpectPayloads("still connected")
}

func TestAnUpstreamWithOnlyACommonName(t *testing.T) {
	t.Parallel()
	authority, address := testenv.NewAuthority(t), testenv.FreeAddress(t)
	server := authority.IssueWithoutAltName("127.0.0.1")
	testenv.StartMosquitto(t, "listener "+testenv.Port(address)+" 127.0.0.1", "certfile "+server.CertFile, "keyfile "+server.KeyFile)
	const config = "sessions: [{name: cloud, url: 'mqtts://%s', client_id: edge, tls: {ca_file: %s, allow_common_name: %t}}]"
	node := rig.Start(t, fmt.Sprintf(config, address, authority.File, false))
	testenv.Eventually(t, "status names the setting", func() bool {
		return strings.Contains(node.Run("status", "--json").Stdout, "tls.allow_common_name")
	})
	node.Reload(fmt.Sprintf(config, address, authority.File, true))
	node.WaitLevel(api.LevelFull)
}
