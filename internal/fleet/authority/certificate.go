package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"strconv"
	"time"
)

const certificateYears = 10

// A Certificate is what a fleet's NATS servers show to clients and to each other. Each part is PEM.
type Certificate struct{ CA, Chain, Key []byte }

// caKey is the same each time, so that servers and credentials of different inits trust each other.
func (a *Authority) caKey() *ecdsa.PrivateKey {
	for try := 0; ; try++ { // about one number in four billion is no key
		if key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), a.secret.derive("ca/"+strconv.Itoa(try))); err == nil {
			return key
		}
	}
}

// NewCertificate covers the hosts, under the fleet's own CA.
func (a *Authority) NewCertificate(hosts []string) (*Certificate, error) {
	now := time.Now()
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Sandyard fleet CA"}, NotBefore: now.Add(-time.Hour), NotAfter: now.AddDate(certificateYears, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Sandyard NATS"}, NotBefore: ca.NotBefore, NotAfter: ca.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	caKey, key := a.caKey(), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	ca = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey))))
	der, err := x509.CreateCertificate(rand.Reader, leaf, ca, key.Public(), caKey)
	if err != nil {
		return nil, err
	}
	encode := func(kind string, der []byte) []byte { return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}) }
	return &Certificate{
		CA: encode("CERTIFICATE", ca.Raw), Chain: encode("CERTIFICATE", der), Key: encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
	}, nil
}
