package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"slices"
)

// TLS names the certificates of a listener, a session or a store.
type TLS struct {
	CertFile string `key:"cert_file,file"`
	KeyFile  string `key:"key_file,file"`
	// ClientCAFile makes a listener demand a client certificate.
	ClientCAFile string `key:"client_ca_file,file"`
	// CAFile replaces the system's roots for a session or a store.
	CAFile     string   `key:"ca_file,file"`
	ServerName string   `key:"server_name"`
	ALPN       []string `key:"alpn"`
	// AllowCommonName accepts a server's certificate that has its name only as the common name.
	AllowCommonName bool `key:"allow_common_name"`
	// CRLFile holds the revocation lists of a listener's client authorities.
	CRLFile string `key:"crl_file,file"`
	// MinVersion is a key of tlsVersions, or empty for 1.2.
	MinVersion string `key:"min_version"`
	// CipherSuites has IANA names, and applies below TLS 1.3. Empty means Go's defaults.
	CipherSuites []string `key:"cipher_suites"`

	// contents holds the files as Load read and checked them, by name. That makes
	// a reload all or nothing, and a rotated certificate a different config.
	contents map[string]Secret
}

// Client returns the settings for dialling a URL or a host:port, or nil if t is nil.
// ServerName is left empty unless it is configured.
func (t *TLS) Client(address string) (*tls.Config, error) {
	if t == nil {
		return nil, nil
	}
	c, err := t.common()
	if err == nil && t.CAFile != "" {
		c.RootCAs, err = t.pool(t.CAFile)
	}
	if err != nil {
		return nil, err
	}
	c.ServerName = t.ServerName
	if t.AllowCommonName {
		c.InsecureSkipVerify = true // VerifyConnection does all of the checks instead
		c.VerifyConnection = verifyByCommonName(c.RootCAs, cmp.Or(t.ServerName, hostOf(address)))
	}
	return c, nil
}

// Server returns the settings for listening, or nil if t is nil.
func (t *TLS) Server() (*tls.Config, error) {
	if t == nil {
		return nil, nil
	}
	c, err := t.common()
	if err == nil && t.ClientCAFile != "" {
		c.ClientAuth = tls.RequireAndVerifyClientCert
		c.ClientCAs, err = t.pool(t.ClientCAFile)
	}
	if err == nil && t.CRLFile != "" {
		var revoked *revocations
		revoked, err = t.revocations()
		c.VerifyConnection = revoked.verify
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (t *TLS) common() (*tls.Config, error) {
	c := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: slices.Clone(t.ALPN)}
	if t.MinVersion != "" {
		c.MinVersion = tlsVersions[t.MinVersion]
	}
	for _, name := range t.CipherSuites {
		c.CipherSuites = append(c.CipherSuites, cipherSuites[name])
	}
	if t.CertFile == "" {
		return c, nil
	}
	pair, err := t.keyPair()
	c.Certificates = []tls.Certificate{pair}
	return c, err
}

func (t *TLS) keyPair() (tls.Certificate, error) {
	cert, err := t.read(t.CertFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := t.read(t.KeyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return pair, fmt.Errorf("%s and %s are not a PEM certificate and its unencrypted key: %w", t.CertFile, t.KeyFile, err)
	}
	return pair, nil
}

func (t *TLS) pool(name string) (*x509.CertPool, error) {
	pem, err := t.read(name)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", name)
	}
	return pool, nil
}

func (t *TLS) read(name string) ([]byte, error) {
	if content, ok := t.contents[name]; ok {
		return []byte(content.Reveal()), nil
	}
	return os.ReadFile(name)
}
