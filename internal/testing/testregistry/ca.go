// Package testregistry serves package registries and origins over TLS on
// loopback, faithfully enough for the real pip, npm, go, cargo, git and curl.
//
//	ca := testregistry.NewCA(t)
//	python := ca.Python(t, testregistry.Release{Name: "demo", Version: "1.0.0"})
//	// pip install --cert ca.File() --index-url python.Index demo
package testregistry

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// A CA signs the certificates of one test's servers.
type CA struct {
	root tls.Certificate
	file string
}

// NewCA returns a CA that nothing trusts yet.
func NewCA(t testing.TB) *CA {
	t.Helper()
	ca := &CA{file: filepath.Join(t.TempDir(), "ca.pem")}
	ca.root = issue(t, nil, &x509.Certificate{
		Subject:  pkix.Name{CommonName: "Test registry CA " + rand.Text()},
		IsCA:     true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	})
	check(t, os.WriteFile(ca.file, ca.PEM(), 0o644))
	return ca
}

// PEM returns the CA's certificate.
func (ca *CA) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.root.Leaf.Raw})
}

// File returns the path of a file that holds PEM.
func (ca *CA) File() string { return ca.file }

// Pool returns roots that hold only the CA.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.root.Leaf)
	return pool
}

// Transport reaches the CA's servers by their URLs, and can dial only loopback.
func (ca *CA) Transport(t testing.TB) *http.Transport {
	transport := &http.Transport{
		TLSClientConfig:    &tls.Config{RootCAs: ca.Pool()},
		DialContext:        dialLoopback,
		DisableCompression: true,
	}
	t.Cleanup(transport.CloseIdleConnections)
	return transport
}

// Certificate returns a server's, for names and for localhost and 127.0.0.1.
func (ca *CA) Certificate(t testing.TB, names ...string) tls.Certificate {
	t.Helper()
	return issue(t, &ca.root, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "Test registry"},
		DNSNames:    append([]string{"localhost"}, names...),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
}

// issue gives template a new key, and has issuer sign it. With no issuer, it signs itself.
func issue(t testing.TB, issuer *tls.Certificate, template *x509.Certificate) tls.Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	check(t, err)
	leaf, err := x509.ParseCertificate(der)
	check(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("set up a test registry: %v", err)
	}
}
