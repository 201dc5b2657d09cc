package authority_test

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/internal/worker/egress/authority"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestLeaf_StaysValidForAsLongAsAWorkerRuns(t *testing.T) {
	t.Parallel()
	ca, err := authority.Derive([]byte("0123456789abcdef"), wire.Digest{1})
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.PEM())
	for _, name := range []string{"api.test", "127.0.0.1"} {
		for _, days := range []int{0, 0, 8, 3650, 0} {
			now := time.Now().AddDate(0, 0, days)
			issued, err := ca.Leaf(address.Host{Name: name, Port: address.HTTPS}, now)
			if err != nil {
				t.Fatal(err)
			}
			leaf, err := x509.ParseCertificate(issued.Certificate[0])
			if err != nil {
				t.Fatal(err)
			}
			if _, err := leaf.Verify(x509.VerifyOptions{DNSName: name, Roots: roots, CurrentTime: now}); err != nil || leaf.IsCA {
				t.Errorf("%s on day %d: %v, is a CA = %t", name, days, err, leaf.IsCA)
			}
		}
	}
}
