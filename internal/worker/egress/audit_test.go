package egress

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

func TestAudit_SlowsAFloodAndDropsNothing(t *testing.T) {
	t.Parallel()
	for name, cause := range map[string]func(context.Context, *Scope, string){
		"connections": func(ctx context.Context, s *Scope, host string) {
			ours, theirs := net.Pipe()
			go s.Serve(ctx, theirs)
			fmt.Fprintf(ours, "CONNECT %s HTTP/1.1\r\n\r\n", host)
			_, _ = io.Copy(io.Discard, ours)
		},
		"inspected requests": func(_ context.Context, s *Scope, host string) {
			in := &inner{scope: s, host: address.Host{Name: host, Port: address.HTTPS}}
			in.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "https://other.test/", nil))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			const excess = 100
			broker, err := New(Config{})
			if err != nil {
				t.Fatal(err)
			}
			var log bytes.Buffer
			s, start := broker.Scope(ScopeOptions{Log: zerolog.New(&log)}), time.Now()
			for range auditBurst + excess {
				cause(t.Context(), s, "flood.test")
			}
			cause(t.Context(), s, "hidden.test")
			if got := strings.Count(log.String(), "\n"); got != auditBurst+excess+1 || !strings.Contains(log.String(), "hidden.test") {
				t.Errorf("%s: %d records, want all %d", name, got, auditBurst+excess+1)
			}
			if got, want := time.Since(start), excess*auditInterval; got != want {
				t.Errorf("%s: the flood took %v, want %v", name, got, want)
			}
			ended, cancel := context.WithCancel(t.Context())
			if cancel(); s.audit.pace(ended) == nil {
				t.Errorf("%s: a wait outlived its context", name)
			}
		})
	}
}
