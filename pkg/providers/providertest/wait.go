package providertest

import (
	"testing"
	"time"
)

// Patience bounds every wait of a test. It is long, so that a busy machine fails none.
const Patience = 90 * time.Second

// Eventually polls until done reports true, and fails the test after Patience.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", Patience, what)
		}
	}
}
