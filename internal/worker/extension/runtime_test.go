package extension

import (
	"strings"
	"testing"

	"github.com/rs/zerolog"
)

func TestNewRuntime_RefusesToStartUnwired(t *testing.T) {
	if _, err := NewRuntime(t.Context(), Registry{}, 64, zerolog.Nop()); err == nil || !strings.Contains(err.Error(), "lack their store") {
		t.Errorf("got %v, want an error that names the store", err)
	}
}
