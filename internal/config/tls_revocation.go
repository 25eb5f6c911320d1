package config

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"sync"
	"time"
)

// revocationList is the older type, because x509.RevocationList cannot hold the
// version 1 lists that `openssl ca -gencrl` writes without a crlnumber.
type revocationList = pkix.CertificateList

// revocations checks client certificates against the lists of one crl_file.
type revocations struct {
	lists []*revocationList
	// byIssuer maps an authority's DER to its serials, so that a handshake checks no list's signature again.
	byIssuer sync.Map
}

// serials is the set that an authority has revoked. It is nil if the file has no list of that authority.
type serials map[string]bool

func pemBlocks(content []byte, kind string) (blocks [][]byte) {
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == kind {
			blocks = append(blocks, block.Bytes)
		}
	}
	return blocks
}

func (t *TLS) revocations() (*revocations, error) {
	content, err := t.read(t.CRLFile)
	if err != nil {
		return nil, err
	}
	blocks := pemBlocks(content, "X509 CRL")
	if len(blocks) != bytes.Count(content, []byte("-----BEGIN X509 CRL")) {
		return nil, fmt.Errorf("%s has a revocation list that is cut short or damaged", t.CRLFile)
	} else if len(blocks) == 0 {
		blocks = [][]byte{content}
	}
	r := &revocations{}
	for _, block := range blocks {
		list, err := x509.ParseDERCRL(block) //nolint:staticcheck // see revocationList
		if err != nil {
			return nil, fmt.Errorf("%s is not a revocation list in PEM or DER", t.CRLFile)
		}
		r.lists = append(r.lists, list)
	}
	return r, nil
}

func (r *revocations) of(issuer *x509.Certificate) serials {
	if known, ok := r.byIssuer.Load(string(issuer.Raw)); ok {
		return known.(serials)
	}
	var revoked serials
	for _, list := range r.lists {
		if issuer.CheckCRLSignature(list) != nil { //nolint:staticcheck // see revocationList
			continue
		}
		if revoked == nil {
			revoked = serials{}
		}
		for _, entry := range list.TBSCertList.RevokedCertificates {
			revoked[entry.SerialNumber.String()] = true
		}
	}
	r.byIssuer.Store(string(issuer.Raw), revoked)
	return revoked
}

// verify also runs when a session is resumed. As in OpenSSL, the client's own authority must have a list.
func (r *revocations) verify(state tls.ConnectionState) error {
	for _, chain := range state.VerifiedChains {
		for i, certificate := range chain {
			issuer := chain[min(i+1, len(chain)-1)]
			switch revoked := r.of(issuer); {
			case revoked == nil && i == 0:
				return fmt.Errorf("crl_file has no list from %q, which issued the certificate %q; add that list",
					issuer.Subject.CommonName, certificate.Subject.CommonName)
			case revoked[certificate.SerialNumber.String()]:
				return fmt.Errorf("the certificate %q is revoked in crl_file", certificate.Subject.CommonName)
			}
		}
	}
	return nil
}

func (l *loader) checkRevocations(parent string, t *TLS) {
	key := parent + ".crl_file"
	if t.ClientCAFile == "" {
		l.fail(key, "applies only to a listener that demands client certificates; set client_ca_file there, or remove it")
		return
	}
	r, err := t.revocations()
	if err != nil {
		l.fail(key, "%v; make one with `openssl ca -gencrl`", err)
		return
	}
	authorities, _ := t.read(t.ClientCAFile)
	signed := l.failed[parent+".client_ca_file"]
	for _, block := range pemBlocks(authorities, "CERTIFICATE") {
		authority, err := x509.ParseCertificate(block)
		signed = signed || err == nil && r.of(authority) != nil
	}
	if !signed {
		l.fail(key, "no authority in client_ca_file has signed a list in %s; use the right list, or add its authority", t.CRLFile)
	}
	for _, list := range r.lists {
		if due := list.TBSCertList.NextUpdate; !due.IsZero() && due.Before(time.Now()) {
			l.warn(key, "a list was due to be replaced on %s, and still applies as it is; get a new one from its authority", due.Format(time.DateOnly))
		}
	}
}
