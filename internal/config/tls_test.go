package config

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"holdfast/internal/testenv"
)

// shakeHands returns what the server and the client make of each other.
func shakeHands(t *testing.T, server, client *tls.Config) (serverErr, clientErr error) {
	t.Helper()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	served := make(chan error)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			defer conn.Close()
			err = conn.(*tls.Conn).Handshake()
		}
		served <- err
	}()
	conn, clientErr := tls.Dial("tcp", listener.Addr().String(), client)
	if clientErr == nil {
		defer conn.Close()
	}
	return <-served, clientErr
}

func expectError(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", what, err, want)
	}
}

func TestCommonNameCountsOnlyWhereAllowedAndAlone(t *testing.T) {
	authority, other := testenv.NewAuthority(t), testenv.NewAuthority(t)
	for name, c := range map[string]struct {
		server  testenv.Identity
		host    string
		allowed bool
		want    string
	}{
		"not allowed":         {authority.IssueWithoutAltName("127.0.0.1"), "127.0.0.1", false, "tls.allow_common_name"},
		"name":                {authority.IssueWithoutAltName("Broker.test"), "broker.test", true, ""},
		"address":             {authority.IssueWithoutAltName("127.0.0.1"), "127.0.0.1", true, ""},
		"wildcard":            {authority.IssueWithoutAltName("*.plant.test"), "a.plant.test", true, ""},
		"another name":        {authority.IssueWithoutAltName("other.test"), "broker.test", true, "valid for other.test, not broker.test"},
		"another address":     {authority.IssueWithoutAltName("127.0.0.2"), "127.0.0.1", true, "tls.server_name"},
		"another authority":   {other.IssueWithoutAltName("broker.test"), "broker.test", true, "unknown authority"},
		"alternative name":    {authority.Issue("broker.test"), "localhost", true, ""},
		"beside alternatives": {authority.Issue("broker.test"), "broker.test", true, "not broker.test"},
	} {
		client, err := (&TLS{CAFile: authority.File, AllowCommonName: c.allowed}).Client("mqtts://" + net.JoinHostPort(c.host, "8883"))
		expectError(t, name, err, "")
		_, err = shakeHands(t, &tls.Config{Certificates: []tls.Certificate{c.server.TLS}}, client)
		expectError(t, name, WithTLSAdvice(err), c.want)
	}
}

func loadListener(authority *testenv.Authority, keys string) (*tls.Config, error) {
	server := authority.Issue("server")
	c, err := Parse(fmt.Appendf(nil, "broker: {listeners: [{address: ':8883', tls: {cert_file: %s, key_file: %s, %s}}]}", server.CertFile, server.KeyFile, keys), "")
	if err != nil {
		return nil, err
	}
	return c.Broker.Listeners[0].TLS.Server()
}

func TestRevokedClientsAreRefused(t *testing.T) {
	authority, unlisted := testenv.NewAuthority(t), testenv.NewAuthority(t)
	good, lost := authority.Issue("good"), authority.Issue("lost")
	both, crl := filepath.Join(t.TempDir(), "ca.pem"), filepath.Join(t.TempDir(), "crl")
	testenv.WriteFile(t, both, readText(t, authority.File)+readText(t, unlisted.File))
	list := authority.Revoke(lost)
	der, _ := pem.Decode([]byte(list))
	for _, content := range []string{list, string(der.Bytes), authority.Revoke() + strings.ReplaceAll(list, "\n", "\r\n")} {
		testenv.WriteFile(t, crl, content)
		server, err := loadListener(authority, "client_ca_file: "+both+", crl_file: "+crl)
		if err != nil {
			t.Fatal(err)
		}
		for want, client := range map[string]testenv.Identity{"": good, "is revoked": lost, "has no list": unlisted.Issue("stranger")} {
			err, _ := shakeHands(t, server, authority.ClientTLS(client))
			expectError(t, client.TLS.Leaf.Subject.CommonName, err, want)
		}
	}
	for content, want := range map[string]string{"": "not a revocation list", list + list[:100]: "cut short", unlisted.Revoke(): "no authority"} {
		testenv.WriteFile(t, crl, content)
		_, err := loadListener(authority, "client_ca_file: "+authority.File+", crl_file: "+crl)
		expectError(t, "loading", err, want)
	}
}

func TestOldModemsGetInOnlyOnRequest(t *testing.T) {
	authority := testenv.NewAuthority(t)
	for _, c := range []struct {
		keys           string
		version, suite uint16
		want           string
	}{
		{"", tls.VersionTLS11, tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, "unsupported versions"},
		{"min_version: 1.0", tls.VersionTLS10, tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, ""},
		{"min_version: TLSv1.3", tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "unsupported versions"},
		{"", tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256, "no cipher suite"},
		{"cipher_suites: [tls_ecdhe_ecdsa_with_aes_128_cbc_sha256]", tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256, ""},
		{"cipher_suites: [TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256]", tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "no cipher suite"},
	} {
		server, err := loadListener(authority, c.keys)
		if err != nil {
			t.Fatal(err)
		}
		client := authority.ClientTLS()
		client.MinVersion, client.MaxVersion, client.CipherSuites = c.version, c.version, []uint16{c.suite}
		err, _ = shakeHands(t, server, client)
		expectError(t, c.keys, err, c.want)
	}
}

func TestMisplacedTLSKeysAreNamed(t *testing.T) {
	authority := testenv.NewAuthority(t)
	for keys, want := range map[string]string{
		"min_version: ssl3":                       "not a TLS version",
		"cipher_suites: [AES128-SHA]":             "TLS_RSA_WITH_AES_128_CBC_SHA",
		"cipher_suites: [TLS_AES_128_GCM_SHA256]": "always on",
		"allow_common_name: true":                 "only to connections that Holdfast makes",
		"crl_file: " + authority.File:             "set client_ca_file",
	} {
		_, err := loadListener(authority, keys)
		expectError(t, keys, err, want)
	}
	_, err := Parse([]byte("sessions: [{name: a, url: 'mqtts://h', client_id: a, tls: {allow_common_name: true}}]"), "")
	expectError(t, "no ca_file", err, "needs ca_file")
}
