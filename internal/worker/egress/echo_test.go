package egress_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (in *inspection) wantNotice(what string, want wire.NoticeCode) {
	in.t.Helper()
	var got wire.NoticeCode
	for _, notice := range in.endJob() {
		got += notice.Code
	}
	if got != want {
		in.t.Errorf("%s gave the notices %q, want %q", what, got, want)
	}
	in.endJob = in.BeginJob()
	for len(in.seen) > 0 {
		<-in.seen
	}
}

func TestEcho_ARangeIsExactAndShowsNoPieceOfASecret(t *testing.T) {
	t.Parallel()
	padding := strings.Repeat("0123456789", 20)
	in := inspect(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/unasked" {
			r.Header.Set("Range", "bytes=201-205")
		}
		http.ServeContent(w, r, "file.zip", time.Time{}, strings.NewReader(padding+secret+padding))
	}, nil)
	masked := padding + strings.Repeat("*", len(secret)) + padding
	for ranges, want := range map[string]string{
		"0-0": "0", "0-199": padding, "199-200": "9*", "205-205": "*", "217-": masked[217:], "218-999": padding, "-3": "789", "-999": masked,
		"200-201,202-203": masked, "418-": "",
	} {
		reply, got, err := in.exchange("GET /", "", http.Header{"Range": {"bytes=" + ranges}})
		if got != want || err != nil || (want == "") != (reply.StatusCode == http.StatusRequestedRangeNotSatisfiable) {
			t.Errorf("%s = %d %q, %v, want %q", ranges, reply.StatusCode, got, err, want)
		}
		if got := reply.Header.Get("Content-Range"); ranges == "199-200" && got != "bytes 199-200/418" {
			t.Errorf("Content-Range = %q", got)
		}
		in.wantNotice(ranges, map[bool]wire.NoticeCode{true: wire.NoticeSecretMasked}[strings.Contains(want, "*")])
	}
	if reply, got, _ := in.exchange("GET /unasked", "", http.Header{"Range": {"bytes=201-205"}}); reply.StatusCode != http.StatusForbidden {
		t.Errorf("a part with no margin = %d %q, want 403", reply.StatusCode, got)
	}
}

func TestEcho_AGzipFileStaysExactOrFails(t *testing.T) {
	t.Parallel()
	noise := base64.StdEncoding.EncodeToString(must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 300<<10))))
	files := map[string]string{
		"/clean.tgz": compress(noise), "/twice.tgz": compress("a") + compress("b") + "padding", "/cut.tgz": compress(noise)[:999], "/none.tgz": "\x1f",
		"/secret.tgz": compress(noise[:32<<10-5] + secret + noise), "/secret-later.tgz": compress("a") + compress(secret),
	}
	in := inspect(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "labelled" {
			w.Header().Set("Content-Encoding", "gzip")
		}
		_, _ = io.WriteString(w, files[r.URL.Path])
	}, nil)
	for path, file := range files {
		for _, target := range []string{path, path + "?labelled"} {
			_, got, err := in.exchange("GET "+target, "", nil)
			if !strings.Contains(path, "secret") {
				if got != file || err != nil {
					t.Errorf("%s = %d bytes, %v, want its %d", target, len(got), err, len(file))
				}
				in.wantNotice(target, "")
				continue
			}
			if err == nil || len(got) > 1000 {
				t.Errorf("%s = %d bytes, %v, want an error before the secret", target, len(got), err)
			}
			in.wantNotice(target, wire.NoticeEgressDenied)
		}
	}
}

func TestEcho_AShortSecretEndsTheReplyWhereverItIs(t *testing.T) {
	t.Parallel()
	in := inspect(t, func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Key")
		switch r.URL.Path {
		case "/header":
			w.Header().Set("X-Echo", key)
		case "/trailer":
			w.(http.Flusher).Flush()
			w.Header().Set(http.TrailerPrefix+"X-Echo", key)
		case "/chunks":
			for _, c := range "a," + key {
				fmt.Fprintf(w, "%c", c)
				w.(http.Flusher).Flush()
			}
		default:
			fmt.Fprint(w, "a,"+key)
		}
	}, nil)
	for token, short := range map[string]bool{"Bearer q23456789012345": true, "Bearer q234567890123456": false} {
		in.store(token)
		for _, path := range []string{"/header", "/trailer", "/chunks", "/body"} {
			reply, got, err := in.exchange("GET "+path, "", nil)
			got = fmt.Sprint(reply.Header, got, reply.Trailer)
			if failed := err != nil || reply.StatusCode != http.StatusOK; failed != short || strings.Contains(got, "*") == short || strings.Contains(got, "q2") {
				t.Errorf("%s with %q = %d %q, %v", path, token, reply.StatusCode, got, err)
			}
			in.wantNotice(path, map[bool]wire.NoticeCode{true: wire.NoticeEgressDenied, false: wire.NoticeSecretMasked}[short])
		}
	}
}

func TestEcho_MaskingBetweenJobsIsToldToTheNext(t *testing.T) {
	t.Parallel()
	in := inspect(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, secret) },
		func(_ *egress.Config, c *egress.Credential) { c.WhenIdle = true })
	in.endJob()
	in.send("GET /")
	in.endJob = in.BeginJob()
	in.wantNotice("the next job", wire.NoticeSecretMasked)
	in.wantNotice("the one after", "")
}

func TestEcho_ASecretIsMaskedAfterItsRotation(t *testing.T) {
	t.Parallel()
	in := inspect(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "orange,"+secret) }, nil)
	for _, value := range []string{secret, "orange", "the-second-long-secret", "the-third-long-secret"} {
		in.store(value)
		_, got, err := in.exchange("GET /", "", nil)
		// A short one is forgotten, since replacing it is how an operator lets such data pass.
		if want := "orange," + strings.Repeat("*", len(secret)); value != "orange" && (got != want || err != nil) {
			t.Errorf("under %q the reply = %q, %v, want %q", value, got, err, want)
		}
	}
}
