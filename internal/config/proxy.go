package config

import (
	"crypto/tls"
	"crypto/x509"
	"net/url"
)

// ProxyURL returns the session's proxy with its credentials, or nil.
func (s Session) ProxyURL() *url.URL {
	u, err := url.Parse(s.Proxy.Reveal())
	if err != nil || !s.Proxy.IsSet() {
		return nil
	}
	return u
}

// ProxyTLS returns the settings for an https proxy, or nil for the system's roots
// alone. It trusts the session's ca_file beside them, and is shown no certificate.
func (s Session) ProxyTLS() (*tls.Config, error) {
	if !isEncrypted(s.Proxy.Reveal()) || s.TLS == nil || s.TLS.CAFile == "" {
		return nil, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	pem, err := s.TLS.read(s.TLS.CAFile)
	roots.AppendCertsFromPEM(pem)
	return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}, err
}
