package admin

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"encoding/pem"
	"fmt"

	"holdfast/internal/files/textfile"
)

// Fingerprint identifies a certificate, given in DER.
func Fingerprint(certificate []byte) string {
	sum := sha256.Sum256(certificate)
	return hex.EncodeToString(sum[:])
}

// pinnedTLS trusts the process's own certificate and no other. A command dials the
// address that the port is bound to, which the certificate need not name, and has no authority to ask.
func (c *Client) pinnedTLS() *tls.Config {
	return &tls.Config{
		InsecureSkipVerify: true, // VerifyConnection does the checking
		VerifyConnection: func(state tls.ConnectionState) error {
			if shown := Fingerprint(state.PeerCertificates[0].Raw); shown == c.CertFingerprint || shown == fingerprintOfFile(c.CertFile) {
				return nil
			}
			return fmt.Errorf("its certificate is not the one in %s; name the config that it runs with --config, as a user who can read that file", c.CertFile)
		},
	}
}

func fingerprintOfFile(path string) string {
	text, _ := textfile.Read(path)
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			return Fingerprint(block.Bytes)
		}
	}
	return ""
}
