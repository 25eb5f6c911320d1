package config

import (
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

	// contents holds the files as Load read and checked them, by name. That makes
	// a reload all or nothing, and a rotated certificate a different config.
	contents map[string]Secret
}

// Client returns the settings for dialling, or nil if t is nil. ServerName is
// left empty unless it is configured.
func (t *TLS) Client() (*tls.Config, error) {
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
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (t *TLS) common() (*tls.Config, error) {
	c := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: slices.Clone(t.ALPN)}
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
