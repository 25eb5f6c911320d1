package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"path/filepath"
	"testing"
	"time"
)

// Authority is a throwaway certificate authority.
type Authority struct {
	// File holds its certificate as PEM.
	File string

	t           testing.TB
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// Identity is a certificate for a loopback server or a client, with its key.
type Identity struct {
	CertFile, KeyFile string
	TLS               tls.Certificate
}

// NewAuthority creates an authority in a temporary folder.
func NewAuthority(t testing.TB) *Authority {
	t.Helper()
	a := &Authority{t: t}
	self := a.sign("test authority", &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign})
	a.File, a.certificate, a.key = self.CertFile, self.TLS.Leaf, self.TLS.PrivateKey.(*ecdsa.PrivateKey)
	return a
}

// Issue signs a certificate with the given common name, valid for localhost, 127.0.0.1 and ::1.
func (a *Authority) Issue(commonName string) Identity {
	a.t.Helper()
	return a.sign(commonName, &x509.Certificate{
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	})
}

// IssueWithoutAltName signs a certificate that has nothing but its common name, as Mosquitto's manual makes them.
func (a *Authority) IssueWithoutAltName(commonName string) Identity {
	a.t.Helper()
	return a.sign(commonName, &x509.Certificate{})
}

// Revoke returns a PEM revocation list of the identities.
func (a *Authority) Revoke(identities ...Identity) string {
	a.t.Helper()
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: time.Now().Add(-time.Hour), NextUpdate: time.Now().Add(24 * time.Hour)}
	for _, identity := range identities {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: identity.TLS.Leaf.SerialNumber, RevocationTime: list.ThisUpdate})
	}
	encoded, err := x509.CreateRevocationList(rand.Reader, list, a.certificate, a.key)
	if err != nil {
		a.t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: encoded}))
}

// ClientTLS returns a client configuration that trusts this authority and presents the identities.
func (a *Authority) ClientTLS(identities ...Identity) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost"}
	config.RootCAs.AddCert(a.certificate)
	for _, identity := range identities {
		config.Certificates = append(config.Certificates, identity.TLS)
	}
	return config
}

func (a *Authority) sign(commonName string, template *x509.Certificate) Identity {
	check := func(err error) {
		if err != nil {
			a.t.Fatal(err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	template.Subject = pkix.Name{CommonName: commonName}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	parent, signer := a.certificate, a.key
	if parent == nil {
		parent, signer = template, key
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, signer)
	check(err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	check(err)

	dir := a.t.TempDir()
	identity := Identity{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	WriteFile(a.t, identity.CertFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	WriteFile(a.t, identity.KeyFile, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey})))
	identity.TLS, err = tls.LoadX509KeyPair(identity.CertFile, identity.KeyFile)
	check(err)
	return identity
}
