package registry

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

// queryOf asks a registry that answers with body, but for a Go version's .info. Only v1.0.0 of those is old.
func queryOf(ecosystem, mediaType, accept string, body []byte) query {
	j := newJudge(Rules{MinAge: time.Hour, Strict: true}, ecosystem)
	name := map[bool]string{true: "a.test/a", false: "a"}[ecosystem == "go"]
	return query{
		page: page{name: name}, root: &url.URL{Scheme: "https", Host: "index.example", Path: "/r/"}, accept: accept, needDates: true,
		permits: func(r release) bool { return j.check(name, r) == nil },
		fetch: func(u *url.URL, _ string, _ int64) (document, error) {
			body := body
			switch {
			case strings.HasSuffix(u.Path, "/v1.0.0.info"):
				body = []byte(`{"Version": "v1.0.0", "Time": "2001-01-01T00:00:00Z"}`)
			case strings.HasSuffix(u.Path, ".info"):
				return document{}, &statusError{code: http.StatusGone}
			}
			return document{url: u, mediaType: mediaType, body: io.NewSectionReader(bytes.NewReader(body), 0, int64(len(body)))}, nil
		},
		settings: func(*url.URL) ([]byte, error) {
			return []byte(`{"dl": "https://index.example/dl/{crate}-{version}.crate"}`), nil
		},
		link: func(string) {},
	}
}

// FuzzIndex checks that whatever a registry sends, what we make of it can be
// read again and holds no withheld release.
func FuzzIndex(f *testing.F) {
	for _, seed := range []string{
		`{"dist-tags": {"latest": "2.0.0"}, "time": {"1.0.0": "2001-01-01T00:00:00Z", "2.0.0": "2999-01-01T00:00:00Z"},
		  "versions": {"1.0.0": {"dist": {"tarball": "/a.tgz"}}, "2.0.0": {}, "\"\\": [":", ","]}}`,
		`{"files": [{"url": "a-1.zip#md5=0", "upload-time": "2001-01-01T00:00:00Z", "yanked": "<a>", "core-metadata": {"sha256": "0"}}, {"url": "a-2.zip"}]}`,
		`{"releases": {"1": [{"filename": "a-1.zip", "upload_time": "2001-01-01T00:00:00"}]}}`,
		`<base href="/f/"><a href="a-1-py3-none-any.whl#sha256=0" data-upload-time="2001-01-01T00:00:00Z" data-yanked data-core-metadata="a=b">`,
		"\ufeffv1.0.0 2001-01-01T00:00:00Z\r\n\nv1.1.0-rc.1\nv2.0.0+incompatible\nv1",
		`{"Version": "v0.0.0-20010101000000-abcdefabcdef", "Origin": {"VCS": "git"}}`,
		` {"name": "A", "vers": "1.0.0", "pubtime": "2001-01-01T00:00:00Z"} ` + "\r\n" + `{"name": "a", "vers": "2.0.0+x"}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		agreesWithEncodingJSON(t, data)
		for ecosystem := range protocols {
			for _, from := range []string{simpleJSON, simpleHTML} {
				for _, to := range []string{simpleJSON, simpleHTML} {
					survivesRewriting(t, ecosystem, queryOf(ecosystem, from, to, data))
				}
			}
		}
		for ecosystem, part := range map[string]string{"go": goLatest, "node": "latest"} {
			q := queryOf(ecosystem, "", "", data)
			q.part = part
			x, err := protocols[ecosystem].load(q)
			if err != nil || !q.permits(x.releases()[0]) {
				continue
			}
			var out bytes.Buffer
			if _, err := x.render(&out, q); err != nil || !json.Valid(out.Bytes()) {
				t.Fatalf("the latest of %s = %q, %v; want JSON", ecosystem, out.Bytes(), err)
			}
		}
	})
}

func survivesRewriting(t *testing.T, ecosystem string, q query) {
	x, err := protocols[ecosystem].load(q)
	if err != nil {
		return
	}
	var out bytes.Buffer
	mediaType, err := x.render(&out, q)
	if err != nil {
		t.Fatalf("render: %v", err)
	}
	again, err := protocols[ecosystem].load(queryOf(ecosystem, mediaType, "", out.Bytes()))
	if err != nil {
		t.Fatalf("load(%q): %v", out.Bytes(), err)
	}
	for _, r := range again.releases() {
		if !q.permits(r) {
			t.Fatalf("%q holds the withheld %+v", out.Bytes(), r)
		}
	}
}

// FuzzRequest checks that a URL which a sandbox may ask for has one reading, and that
// the names read from it are those that the rules would be given.
func FuzzRequest(f *testing.F) {
	for _, seed := range []string{
		"/r/A_b/", "/f/a-2-1.0.zip", "/f/a-1%2Bx-py3-none-any.whl.metadata", "/r/@s%2fa", "/r/@s/a/-/a-1.0.0.tgz", "/x/a-1.0.0.tgz?k=v", "/r/a/%2e%2e/b",
		"/r/a.test/%21a/@v/v1.0.0-!r!c.zip", "/r/sumdb/sum.test/lookup/a.test/a@v1.0.0", "/r/3/a/abc", "/dl/A-b-1.0.0.crate",
	} {
		f.Add(seed)
	}
	indexOf := map[string]func(name string) string{
		"python": func(name string) string { return name + "/" },
		"node":   func(name string) string { return name },
		"go":     func(name string) string { return goPath(name, "v/list") },
		"cargo":  cratePath,
	}
	f.Fuzz(func(t *testing.T, request string) {
		u, err := url.ParseRequestURI(request)
		if err != nil || !isPlainPath(u, &url.URL{Path: "/r/"}) {
			return
		}
		if path.Clean(u.Path) != strings.TrimSuffix(u.Path, "/") || strings.ContainsAny(u.Path, "\\%;?#\x00") {
			t.Fatalf("%q passes for plain", u.Path)
		}
		u.Host, u.Scheme = "index.example", "https"
		for ecosystem, p := range protocols {
			claims, err := p.claims(queryOf(ecosystem, "", "", nil), targetOf(u))
			if err != nil || len(claims) > maxClaims {
				t.Fatalf("%s has %d readings: %v", ecosystem, len(claims), err)
			}
			for _, c := range claims {
				if got, ok := p.page(indexOf[ecosystem](c.name)); !ok || got.name != c.name {
					t.Fatalf("%s reads the name %q, whose index is that of %q", ecosystem, c.name, got.name)
				}
				if c.certain && p.isService(strings.TrimPrefix(u.Path, "/r/")) {
					t.Fatalf("%s passes a file of %s for a service", ecosystem, c.name)
				}
			}
		}
	})
}

// FuzzCrateTemplate checks that a crate's URL is never read as that of another crate, if the template parts its markers.
func FuzzCrateTemplate(f *testing.F) {
	for _, dl := range []string{"https://a.test/c", "https://a.test/{prefix}/{crate}/{crate}-{version}.crate", "https://a.test/{lowerprefix}/{sha256-checksum}?c={crate}"} {
		f.Add(dl, "Ab-1", "1.0.0-rc.1+b")
	}
	f.Fuzz(func(t *testing.T, text, name, version string) {
		q := queryOf("cargo", "", "", nil)
		q.settings = func(*url.URL) ([]byte, error) { return json.Marshal(map[string]string{"dl": text}) }
		dl, err := loadCrateTemplate(q)
		if err != nil || !isCrateName(name) || !isCrateVersion(version) {
			return
		}
		file, ok := dl.expand(name, version, strings.Repeat("0f", 32))
		got, _, matches := dl.match(file)
		if ok && matches && strings.HasPrefix(dl.path, "/c/{crate}/") && got != name {
			t.Fatalf("%q is read as a file of %q, want %q", file, got, name)
		}
		if ok && !matches && utf8.ValidString(dl.path+dl.query) {
			t.Fatalf("%q does not match its own %q", dl, file)
		}
	})
}

func agreesWithEncodingJSON(t *testing.T, data []byte) {
	var want map[string]json.RawMessage
	if json.Unmarshal(data, &want) != nil || want == nil {
		return
	}
	same := func(a []byte, b json.RawMessage) bool { return bytes.Equal(a, b) }
	if got, err := parseDocument(data); err != nil || !maps.EqualFunc(got, want, same) {
		t.Fatalf("parseDocument = %q, %v; want %q", got, err, want)
	}
	got := object{}
	err := scanObject(bytes.NewReader(data), func(s *scanner, key string) error {
		_, at, err := s.value()
		got[key] = data[at.offset:][:at.size]
		return err
	})
	if err != nil || !maps.EqualFunc(got, want, same) {
		t.Fatalf("scanObject = %q, %v; want %q", got, err, want)
	}
}

func FuzzProjectList(f *testing.F) {
	f.Add(`<a href="/simple/A_b/">A_b</a><a href=../><a href="c"><a href="d/">`)
	f.Fuzz(func(t *testing.T, text string) {
		pages, err := python{}.list(query{fetch: func(*url.URL, string, int64) (document, error) {
			return document{body: io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))}, nil
		}}, 2)
		if err != nil || len(pages) > 2 {
			t.Errorf("got %v, %v; want at most 2 pages", pages, err)
		}
		for _, p := range pages {
			if name, ok := normalisePython(p.name); !ok || name != p.name {
				t.Errorf("%q is not a project's name", p.name)
			}
		}
	})
}
