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

// TrustOnly trusts the certificate in a file, or the one with a fingerprint, and no other. A command
// dials the address that its process's port is bound to, which the certificate need not name, and has no authority to ask.
func TrustOnly(certFile, fingerprint string) *tls.Config {
	return &tls.Config{
		InsecureSkipVerify: true, // VerifyConnection does the checking
		VerifyConnection: func(state tls.ConnectionState) error {
			if shown := Fingerprint(state.PeerCertificates[0].Raw); shown == fingerprint || shown == fingerprintOfFile(certFile) {
				return nil
			}
			return fmt.Errorf("its certificate is not the one in %s; name the config that it runs with --config, as a user who can read that file", certFile)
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
