package egress

import (
	"crypto/x509"
	"encoding/pem"
	"os"
)

// Where systems keep their bundle.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",                // Debian, Ubuntu, Arch
	"/etc/pki/tls/certs/ca-bundle.crt",                  // Fedora, RHEL
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // newer Fedora
	"/etc/ssl/ca-bundle.pem",                            // openSUSE
	"/etc/ssl/cert.pem",                                 // Alpine, macOS
}

// PublicRoots returns this machine's bundle of roots as PEM, or nil if it has
// none. SSL_CERT_FILE, if set, names the only file that is tried.
func PublicRoots() []byte {
	paths := systemBundles
	if path := os.Getenv("SSL_CERT_FILE"); path != "" {
		paths = []string{path}
	}
	for _, path := range paths {
		text, _ := os.ReadFile(path) // one that cannot be read holds none
		if roots := certificatesIn(text); roots != nil {
			return roots
		}
	}
	return nil
}

// certificatesIn keeps only the certificates of a PEM file: a key stored beside them must not reach a sandbox.
func certificatesIn(text []byte) (certificates []byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	return certificates
}

// trustedRoots returns those by which the broker verifies origins and the upstream proxy.
func trustedRoots(extra []byte) *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM(extra)
	return pool
}
