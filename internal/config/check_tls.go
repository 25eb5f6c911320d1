package config

import (
	"crypto/tls"
	"maps"
	"slices"
	"strings"
)

var tlsVersions = map[string]uint16{"1.0": tls.VersionTLS10, "1.1": tls.VersionTLS11, "1.2": tls.VersionTLS12, "1.3": tls.VersionTLS13}

// cipherSuites has those that can be chosen, by IANA name. Those of TLS 1.3 cannot.
var cipherSuites = func() map[string]uint16 {
	byName := map[string]uint16{}
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		if slices.Contains(suite.SupportedVersions, tls.VersionTLS12) {
			byName[suite.Name] = suite.ID
		}
	}
	return byName
}()

// checkTLSChoices also settles the spelling of the version and the suites.
func (l *loader) checkTLSChoices(key string, t *TLS) {
	if t.AllowCommonName && strings.HasPrefix(key, "broker.") {
		l.fail(key+".allow_common_name", "applies only to connections that Holdfast makes; remove it")
	} else if t.AllowCommonName && t.CAFile == "" {
		l.fail(key+".allow_common_name", "needs ca_file, since no public authority issues such certificates; name the upstream's own")
	}
	if written := t.MinVersion; written != "" {
		if t.MinVersion = strings.TrimLeft(strings.ToLower(strings.TrimSpace(written)), "tlsv "); t.MinVersion == "1" {
			t.MinVersion = "1.0"
		}
		if tlsVersions[t.MinVersion] == 0 {
			l.fail(key+".min_version", `%q is not a TLS version; use "1.0", "1.1", "1.2" or "1.3"`, written)
		}
	}
	for i, written := range t.CipherSuites {
		name := strings.ToUpper(strings.TrimSpace(written))
		switch t.CipherSuites[i] = name; {
		case cipherSuites[name] != 0:
		case strings.HasPrefix(name, "TLS_AES_"), strings.HasPrefix(name, "TLS_CHACHA20_"):
			l.fail(itemKey(key+".cipher_suites", i), "%s belongs to TLS 1.3, whose suites are always on; remove it", name)
		default:
			l.fail(itemKey(key+".cipher_suites", i), "%q is not the IANA name of a supported suite; use some of %s",
				written, strings.Join(slices.Sorted(maps.Keys(cipherSuites)), ", "))
		}
	}
	if t.MinVersion == "1.3" && len(t.CipherSuites) > 0 {
		l.warn(key+".cipher_suites", "has no effect, because it applies only below TLS 1.3; remove it")
	}
}
