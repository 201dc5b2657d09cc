// Package authority is one scope's certificate authority. Its key is derived,
// never stored, so every worker of a fleet arrives at the same one.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	keyLabel = "sandyard/v1/egress-ca"

	backdating = 24 * time.Hour // for a sandbox whose clock is slow
	leafLife   = 7 * 24 * time.Hour
	leafRenew  = 24 * time.Hour
)

// An Authority issues certificates. It is safe for concurrent use.
type Authority struct {
	key  *ecdsa.PrivateKey
	root *x509.Certificate

	mu     sync.Mutex
	leaves map[string]leaf
}

type leaf struct {
	certificate *tls.Certificate
	issued      time.Time
}

// Derive returns the scope's authority. Its certificate depends on nothing but
// the arguments, so a sandbox can keep it for as long as it lives.
func Derive(secret []byte, scope wire.Digest) (*Authority, error) {
	key, err := deriveKey(secret, scope)
	if err != nil {
		return nil, fmt.Errorf("derive the CA's key: %w", err)
	}
	template := &x509.Certificate{
		SerialNumber:          big.NewInt(1),
		Subject:               pkix.Name{Organization: []string{"Sandyard"}, CommonName: "Sandyard scope " + scope.String()[:16]},
		NotBefore:             time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC),
		NotAfter:              time.Date(2120, time.January, 1, 0, 0, 0, 0, time.UTC),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	// With no source of randomness, the signature is that of RFC 6979.
	der, err := x509.CreateCertificate(nil, template, template, key.Public(), key)
	if err != nil {
		return nil, fmt.Errorf("sign the CA's certificate: %w", err)
	}
	root, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, fmt.Errorf("read the CA's certificate: %w", err)
	}
	return &Authority{key: key, root: root, leaves: map[string]leaf{}}, nil
}

func deriveKey(secret []byte, scope wire.Digest) (*ecdsa.PrivateKey, error) {
	const scalarBytes = 32
	// One candidate in 2^32 lies beyond the curve's order.
	candidates, err := hkdf.Key(sha256.New, secret, scope[:], keyLabel, 4*scalarBytes)
	if err != nil {
		return nil, err
	}
	for {
		key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), candidates[:scalarBytes])
		candidates = candidates[scalarBytes:]
		if err == nil || len(candidates) == 0 {
			return key, err
		}
	}
}

// PEM returns the authority's certificate.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.root.Raw})
}

// Leaf returns a server certificate for host. It keeps one for each name, so
// the names must be the operator's choice.
func (a *Authority) Leaf(host address.Host, now time.Time) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now = now.Round(0) // the wall clock, which also runs while a laptop sleeps
	if kept, ok := a.leaves[host.Name]; ok && now.Sub(kept.issued).Abs() < leafRenew {
		return kept.certificate, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("make a key for %s: %w", host, err)
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Sandyard"}},
		NotBefore:             now.Add(-backdating),
		NotAfter:              now.Add(leafLife),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if ip, ok := host.IP(); ok {
		template.IPAddresses = []net.IP{ip.AsSlice()}
	} else {
		template.DNSNames = []string{host.Name}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, key.Public(), a.key)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate for %s: %w", host, err)
	}
	certificate := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
	a.leaves[host.Name] = leaf{certificate, now}
	return certificate, nil
}
