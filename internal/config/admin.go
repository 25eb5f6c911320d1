package config

// AdminTLS names the admin port's certificate. With neither file the port speaks plain HTTP.
type AdminTLS struct {
	CertFile string `key:"cert_file,file"`
	KeyFile  string `key:"key_file,file"`

	loaded *TLS
}

// Loaded returns the certificate as Load read it, or nil if there is none.
func (t AdminTLS) Loaded() *TLS { return t.loaded }

func (l *loader) readAdmin(a *Admin) {
	if a.ReadTokenFile == a.TokenFile {
		l.fail("admin.read_token_file", "is the same as admin.token_file, whose token may do everything; name another file")
	}
	if t := &a.TLS; t.CertFile != "" || t.KeyFile != "" {
		l.require("admin.tls.cert_file", t.CertFile, "key_file needs its certificate")
		l.require("admin.tls.key_file", t.KeyFile, "cert_file needs its key")
		t.loaded = &TLS{CertFile: t.CertFile, KeyFile: t.KeyFile}
		l.readTLS("admin.tls", t.loaded)
	}
}
