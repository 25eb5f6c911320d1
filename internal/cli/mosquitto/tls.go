package mosquitto

import (
	"crypto/tls"
	"slices"
	"strings"
)

func (im *importer) convertListenerTLS(b block, l *listener) {
	if !b.has("certfile", "keyfile") {
		if b.flag("require_certificate", false) {
			b.find("require_certificate").leaveUndecided("the listener has no certfile, so it checks no certificates")
		}
		return
	}
	l.TLS = tlsFiles{CertFile: im.path(b.text("certfile")), KeyFile: im.path(b.text("keyfile"))}
	convertTLSChoices(b, "", &l.TLS)
	byName, bySubject := b.flag("use_identity_as_username", false), b.flag("use_subject_as_username", false)
	if b.flag("require_certificate", false) {
		l.TLS.ClientCAFile, l.TLS.CRLFile = im.path(b.text("cafile")), im.path(b.text("crlfile"))
		l.UseIdentityAsUsername = byName || bySubject
	} else if byName {
		b.find("use_identity_as_username").leaveUndecided("without require_certificate true, Mosquitto refused every client here; this listener admits them by password or anonymously")
	}
	if bySubject && !byName {
		b.find("use_subject_as_username").leaveUndecided("a certificate's user name is its common name, not its whole subject; rewrite the ACL's users to match")
	}
}

// convertBridgeTLS reports whether the bridge is encrypted.
func (im *importer) convertBridgeTLS(b block, t *tlsFiles) bool {
	b.agrees("bridge_insecure", "false", "0")
	useSystem := b.flag("bridge_tls_use_os_certs", false)
	if !useSystem && !b.has("bridge_cafile", "bridge_capath", "bridge_psk") {
		return false
	}
	*t = tlsFiles{
		CAFile: im.path(b.text("bridge_cafile")), CertFile: im.path(b.text("bridge_certfile")),
		KeyFile: im.path(b.text("bridge_keyfile")), ALPN: strings.Fields(b.text("bridge_alpn")),
	}
	t.AllowCommonName = t.CAFile != "" // as OpenSSL does
	convertTLSChoices(b, "bridge_", t)
	if useSystem && t.CAFile != "" {
		b.find("bridge_tls_use_os_certs").skip("only ca_file is trusted; remove that key to trust the system's authorities instead")
	}
	if folder := b.find("bridge_capath"); folder != nil && t.CAFile == "" {
		if folder.carried = slices.Contains([]string{"/etc/ssl/certs", "/etc/pki/tls/certs"}, strings.TrimRight(folder.value, "/")); !folder.carried && !useSystem {
			folder.leaveUndecided("the session would trust the system's authorities instead; join the folder's certificates into one file, and name it as tls.ca_file")
		}
	}
	if key := b.find("bridge_psk"); key != nil {
		key.leaveUndecided("TLS with pre-shared keys is not supported; give the upstream a certificate, and name its authority as tls.ca_file")
	}
	if b.flag("bridge_require_ocsp", false) {
		b.find("bridge_require_ocsp").leaveUndecided("OCSP is not checked, so a revoked certificate of the upstream is accepted")
	}
	return true
}

// convertTLSChoices reads the options that a bridge has under the same names as a listener, after a prefix.
func convertTLSChoices(b block, prefix string, t *tlsFiles) {
	if d := b.take(prefix + "tls_version"); d != nil {
		switch version := strings.ToLower(d.word()); version {
		case "tlsv1.2":
		case "tlsv1.1", "tlsv1.3":
			t.MinVersion = strings.TrimPrefix(version, "tlsv")
		case "tlsv1":
			t.MinVersion = "1.0"
		default:
			d.leaveUndecided("Mosquitto knows no such version; set tls.min_version")
		}
	}
	if d := b.take(prefix + "ciphers"); d != nil && t.MinVersion != "1.3" {
		if t.CipherSuites = selectCiphers(d.value); t.CipherSuites == nil {
			d.leaveUndecided("Holdfast has none of these suites, and would offer its usual ones; choose tls.cipher_suites, or min_version: \"1.3\"")
		}
	}
	if d := b.take(prefix + "ciphers_tls1.3"); d != nil {
		for _, id := range []uint16{tls.TLS_AES_128_GCM_SHA256, tls.TLS_AES_256_GCM_SHA384, tls.TLS_CHACHA20_POLY1305_SHA256} {
			if !strings.Contains(d.value, tls.CipherSuiteName(id)) {
				d.leaveUndecided("TLS 1.3 always offers AES-128-GCM, AES-256-GCM and ChaCha20-Poly1305")
			}
		}
	}
}

// openSSLSuites has, for each suite that both Go and OpenSSL 3 know, its OpenSSL name and then the keywords that select it.
var openSSLSuites = func() map[uint16][]string {
	const (
		ecdsa  = " ECDHE EECDH ECDH kECDHE kEECDH ECDSA aECDSA"
		rsa    = " ECDHE EECDH ECDH kECDHE kEECDH aRSA"
		static = " RSA kRSA aRSA"
		gcm    = " AES AESGCM TLSv1.2 FIPS"
		chacha = " CHACHA20 TLSv1.2"
		sha256 = " AES AES128 CBC SHA256 TLSv1.2 FIPS"
		sha1   = " AES CBC SHA1 SHA FIPS"
	)
	suites := map[uint16][]string{}
	for id, words := range map[uint16]string{
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256:       "ECDHE-ECDSA-AES128-GCM-SHA256 AES128" + ecdsa + gcm,
		tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384:       "ECDHE-ECDSA-AES256-GCM-SHA384 AES256" + ecdsa + gcm,
		tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256: "ECDHE-ECDSA-CHACHA20-POLY1305" + ecdsa + chacha,
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256:       "ECDHE-ECDSA-AES128-SHA256" + ecdsa + sha256,
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA:          "ECDHE-ECDSA-AES128-SHA AES128 TLSv1 TLSv1.0" + ecdsa + sha1,
		tls.TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA:          "ECDHE-ECDSA-AES256-SHA AES256 TLSv1 TLSv1.0" + ecdsa + sha1,
		tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256:         "ECDHE-RSA-AES128-GCM-SHA256 AES128" + rsa + gcm,
		tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384:         "ECDHE-RSA-AES256-GCM-SHA384 AES256" + rsa + gcm,
		tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256:   "ECDHE-RSA-CHACHA20-POLY1305" + rsa + chacha,
		tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256:         "ECDHE-RSA-AES128-SHA256" + rsa + sha256,
		tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA:            "ECDHE-RSA-AES128-SHA AES128 TLSv1 TLSv1.0" + rsa + sha1,
		tls.TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA:            "ECDHE-RSA-AES256-SHA AES256 TLSv1 TLSv1.0" + rsa + sha1,
		tls.TLS_RSA_WITH_AES_128_GCM_SHA256:               "AES128-GCM-SHA256 AES128" + static + gcm,
		tls.TLS_RSA_WITH_AES_256_GCM_SHA384:               "AES256-GCM-SHA384 AES256" + static + gcm,
		tls.TLS_RSA_WITH_AES_128_CBC_SHA256:               "AES128-SHA256" + static + sha256,
		tls.TLS_RSA_WITH_AES_128_CBC_SHA:                  "AES128-SHA AES128 SSLv3" + static + sha1,
		tls.TLS_RSA_WITH_AES_256_CBC_SHA:                  "AES256-SHA AES256 SSLv3" + static + sha1,
	} {
		suites[id] = append(strings.Fields(words), "ALL", "DEFAULT", "HIGH", tls.CipherSuiteName(id))
	}
	return suites
}()

// selectCiphers evaluates an OpenSSL cipher list, and returns IANA names. Go chooses their order itself.
func selectCiphers(list string) (names []string) {
	terms := strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(":,; ", r) })
	for id, keywords := range openSSLSuites {
		selected, banned := false, false
		for _, term := range terms {
			needed := strings.Split(strings.TrimLeft(term, "!-+"), "+")
			if slices.ContainsFunc(needed, func(word string) bool { return !slices.Contains(keywords, word) }) || term[0] == '+' {
				continue
			}
			selected, banned = term[0] != '-', banned || term[0] == '!'
		}
		if selected && !banned {
			names = append(names, tls.CipherSuiteName(id))
		}
	}
	slices.Sort(names)
	return names
}
