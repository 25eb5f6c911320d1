package mosquitto

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"holdfast/internal/config"
	"holdfast/internal/testenv"
)

// withFiles returns a function that puts real files in place of TLS, CA, CRL, USERS, USERS2 and RULES.
func withFiles(t *testing.T) func(string) string {
	authority, dir := testenv.NewAuthority(t), t.TempDir()
	server := authority.Issue("server")
	for name, content := range map[string]string{"users": "", "users2": "", "rules": "topic a\n", "crl": authority.Revoke()} {
		testenv.WriteFile(t, filepath.Join(dir, name), content)
	}
	return strings.NewReplacer("TLS\n", "certfile "+server.CertFile+"\nkeyfile "+server.KeyFile+"\n", "CA\n", authority.File+"\n",
		"CRL", dir+"/crl", "USERS", dir+"/users", "RULES", dir+"/rules").Replace
}

func TestListenersAreThoseThatMosquittoOpens(t *testing.T) {
	fill := withFiles(t)
	for text, want := range map[string]string{
		"protocol mqtt\nlistener 1883\n":                           "[:1883] []",
		"protocol mqtt\nmax_connections -1\nlistener 1884\n":       "[:1884] []",
		"protocol websockets\n":                                    "[127.0.0.1:1883] [1]",
		"protocol websockets\nlistener 1884\n":                     "[:1883+ws :1884] []",
		"max_connections 9\nlistener 1883\n":                       "[:1883] [1]",
		"tls_version tlsv1.2\nlistener 8883\nTLS\n":                "[:8883+tls] [1]",
		"port 8883\nTLS\nlistener 1883 localhost # plain\n":        "[:8883+tls localhost:1883] []",
		"listener 8883\nTLS\nport 1883\nallow_anonymous false\n":   "[:1883 :8883+tls] []",
		"listener 1883\nlistener 9883\nprotocol http_api\n":        "[:1883] [2 3]",
		"listener 0 /run/mosquitto.sock\nallow_anonymous true\n":   "[] [1 2]",
		"listener 1883 0.0.0.0\nbind_interface eth1\n":             "[127.0.0.1:1883] [2]",
		"listener 1883\nsocket_domain ipv4 # only\n":               "[0.0.0.0:1883] []",
		"listener 1883 0.0.0.0\nlistener 1883 ::\n":                "[:1883] []",
		"listener 1883#plain\nlistener 9883 127.0.0.1\n":           "[:1883 127.0.0.1:9883] []",
		"listener 1883\nlistener 1884\npsk_hint h\nacl_file RULES": "[:1883] [2 3]",
	} {
		result := importText(t, fill(text))
		expect(t, text+fmt.Sprint(listeners(load(t, result).Broker), " ", skippedLines(result)), text+want)
	}
}

func TestEachIncludedFileStartsAtTheDefaultListener(t *testing.T) {
	dir := t.TempDir()
	testenv.WriteFile(t, dir+"/a.conf", "listener 8883\nconnection a\naddress h\n")
	testenv.WriteFile(t, dir+"/b.conf", "protocol websockets\ntopic a\n")
	result := importText(t, withFiles(t)("listener 8884\ninclude_dir "+dir+"\nTLS\n"))
	expect(t, fmt.Sprint(listeners(load(t, result).Broker), " ", skippedLines(result)), "[:1883+ws :8884+tls :8883] [2]")
}

func TestMosquittosOwnAccessPluginsCarryOver(t *testing.T) {
	fill := withFiles(t)
	for _, text := range []string{
		"listener 1\nglobal_plugin /usr/lib/mosquitto_password_file.so\nplugin_opt_password_file USERS\nglobal_plugin /usr/lib/mosquitto_acl_file.so\nplugin_opt_acl_file RULES\n",
		"plugin C:\\mosquitto\\mosquitto_password_file.dll\nauth_opt_password_file USERS\nacl_file RULES\nlistener 1\n",
		"plugin_load p /x/mosquitto_password_file.so\nplugin_opt_password_file USERS\nplugin_load a /x/mosquitto_acl_file.so\nplugin_opt_acl_file RULES\n" +
			"listener 1\nplugin_use p\nplugin_use a\nlistener 2\nplugin_use p\n",
	} {
		result := importText(t, fill(text+"persistent_client_expiration 600s"))
		b := load(t, result).Broker
		expect(t, fmt.Sprintln(b.PasswordFile, b.ACLFile, b.SessionTTL, skippedLines(result)), fill("USERS RULES 10m0s []\n"))
	}
}

func TestALostProtectionStopsTheResultUntilItIsDecided(t *testing.T) {
	const perListener, bridge = "per_listener_settings true\n", "connection a\naddress h\n"
	fill := withFiles(t)
	for text, lost := range map[string]string{
		"listener 1\nallow_anonymous true\nplugin /x/mosquitto_dynamic_security.so\nplugin_opt_config_file f\n": "plugin /x",
		"plugin_load d /x/auth.so\nlistener 1\nplugin_use d\n":                                                  "plugin_load d",
		"listener 1\nplugin_use absent\n":                                                                       "plugin_use",
		"listener 1\nglobal_plugin /x/mosquitto_acl_file.so\n":                                                  "global_plugin",
		"listener 1\npassword_file\n":                                                                           "password_file",
		"listener 1\nmount_point tenant/\n":                                                                     "mount_point",
		"clientid_prefixes plant-\n":                                                                            "clientid_prefixes",
		"listener 1\nuse_username_as_clientid true\n":                                                           "use_username_as_clientid",
		"listener 1\nenable_proxy_protocol 2\n":                                                                 "enable_proxy_protocol",
		"listener 1\naccept_protocol_versions 5\n":                                                              "accept_protocol_versions",
		"listener 1 ::\n":           "listener 1 ::",
		"allow_anonymous no\n":      "allow_anonymous",
		"TLS\n":                     "certfile",
		"listener 1\nport 2\nTLS\n": "port 2",
		"listener 1\nTLS\nuse_identity_as_username true\n":                                     "use_identity_as_username",
		"listener 1\nTLS\nciphers DHE-RSA-AES256-SHA\n":                                        "ciphers",
		"listener 1\nTLS\nciphers_tls1.3 TLS_AES_256_GCM_SHA384\n":                             "ciphers_tls1.3",
		"listener 1\nTLS\nrequire_certificate true\nuse_subject_as_username true\ncafile CA\n": "use_subject_as_username",
		perListener + "listener 1\npassword_file USERS\nlistener 2\npassword_file USERS2\n":    "users2",
		perListener + "listener 1 0.0.0.0\nlistener 1 ::\nallow_anonymous true\n":              "listener 1 ::",
		perListener + "listener 1\npassword_file USERS\nlistener 2\n":                          "admitted nobody",
		bridge + "bridge_capath /etc/plant\n":                                                  "bridge_capath",
		bridge + "bridge_psk abcdef\nbridge_identity i\n":                                      "bridge_psk [redacted]",
		bridge + "bridge_require_ocsp true\nbridge_cafile CA\n":                                "bridge_require_ocsp",
	} {
		result := importText(t, fill(text))
		if _, err := config.Parse([]byte(result.Config), ""); err == nil || !strings.Contains(err.Error(), lost) || !strings.Contains(result.Guide(), "refuses to run") {
			t.Errorf("%q should need a decision on %q, but got %v", text, lost, err)
		}
		_, decided, _ := strings.Cut(result.Config, "\nbroker:")
		load(t, Result{Config: "broker:" + decided})
	}
}

func TestTLSOptionsCarryOver(t *testing.T) {
	fill := withFiles(t)
	result := importText(t, fill("listener 1\nTLS\ncafile CA\nrequire_certificate true\ncrlfile CRL\ntls_version tlsv1.1\nciphers AES128-SHA:DHE-RSA-AES128-SHA\n"+
		"connection a\naddress h\nbridge_cafile CA\nbridge_tls_version tlsv1.3\n"))
	c := load(t, result)
	server, client := c.Broker.Listeners[0].TLS, c.Sessions[0].TLS
	expect(t, fmt.Sprintln(server.CRLFile, server.MinVersion, server.CipherSuites, client.AllowCommonName, client.MinVersion, skippedLines(result)),
		fill("CRL 1.1 [TLS_RSA_WITH_AES_128_CBC_SHA] true 1.3 []\n"))
}

func TestCipherListsSelectWhatOpenSSLSelects(t *testing.T) {
	openssl, known := testenv.Program(t, "openssl"), selectCiphers("ALL")
	lists := []string{"HIGH:!aNULL:!MD5", "DEFAULT:!aNULL:!eNULL:!LOW:!EXPORT:!SSLv2:@STRENGTH", "EECDH+AESGCM:EDH+AESGCM", "ALL:-RSA:AES128-SHA:+AES256", "!SHA1,AES128 -ECDSA"}
	for _, keywords := range openSSLSuites {
		for _, word := range keywords {
			if list := "ALL:!" + word + ":CAMELLIA"; !slices.Contains(lists, list) && !strings.HasPrefix(word, "TLS_") && !slices.Contains([]string{"ALL", "DEFAULT", "HIGH"}, word) {
				lists = append(lists, list)
			}
		}
	}
	for _, list := range lists {
		cmd := exec.Command(openssl, "ciphers", "-stdname", list)
		cmd.Stderr = os.Stderr
		output, err := cmd.Output()
		if err != nil {
			t.Fatal(list, err)
		}
		want := slices.DeleteFunc(strings.Fields(string(output)), func(word string) bool { return !slices.Contains(known, word) })
		slices.Sort(want)
		expect(t, fmt.Sprint(list, selectCiphers(list)), fmt.Sprint(list, want))
	}
}
