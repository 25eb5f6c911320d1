package config

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
)

var altNameExtension = asn1.ObjectIdentifier{2, 5, 29, 17}

func hasAltName(c *x509.Certificate) bool {
	return slices.ContainsFunc(c.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(altNameExtension) })
}

func hostOf(address string) string {
	if !strings.Contains(address, "://") {
		address = "//" + address
	}
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return u.Hostname()
}

// verifyByCommonName does Go's usual checks, except that a certificate with no alternative name
// has its common name in that place. So wildcards and the authority's name constraints still apply.
func verifyByCommonName(roots *x509.CertPool, host string) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		if roots == nil || host == "" || len(state.PeerCertificates) == 0 {
			return errors.New("tls.allow_common_name needs a ca_file, a host name and a server that shows a certificate")
		}
		leaf := *state.PeerCertificates[0]
		if !hasAltName(&leaf) {
			leaf.Extensions = append(slices.Clone(leaf.Extensions), pkix.Extension{Id: altNameExtension})
			if ip := net.ParseIP(leaf.Subject.CommonName); ip != nil {
				leaf.IPAddresses = []net.IP{ip}
			} else {
				leaf.DNSNames = []string{leaf.Subject.CommonName}
			}
		}
		options := x509.VerifyOptions{DNSName: host, Roots: roots, Intermediates: x509.NewCertPool()}
		for _, intermediate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(intermediate)
		}
		if _, err := leaf.Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
}

// WithTLSAdvice adds the next step to the error of a dial that failed on the name in the server's certificate.
func WithTLSAdvice(err error) error {
	mismatch, ok := errors.AsType[x509.HostnameError](err)
	switch {
	case !ok:
		return err
	case hasAltName(mismatch.Certificate):
		return fmt.Errorf("%w; if this is the right server, set tls.server_name to the name in its certificate", err)
	}
	return fmt.Errorf("%w; the certificate has only the common name %q, so set tls.allow_common_name: true with a tls.ca_file",
		err, mismatch.Certificate.Subject.CommonName)
}
