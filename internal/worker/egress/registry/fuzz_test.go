package registry

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/url"
	"path"
	"strings"
	"testing"
	"time"
)

// FuzzIndex checks that whatever a registry sends, what we make of it can be
// read again and holds no withheld release.
func FuzzIndex(f *testing.F) {
	for _, seed := range []string{
		`{"dist-tags": {"latest": "2.0.0"}, "time": {"1.0.0": "2001-01-01T00:00:00Z", "2.0.0": "2999-01-01T00:00:00Z"},
		  "versions": {"1.0.0": {"dist": {"tarball": "/a.tgz"}}, "2.0.0": {}, "\"\\": [":", ","]}}`,
		`{"files": [{"url": "a-1.zip#md5=0", "upload-time": "2001-01-01T00:00:00Z", "yanked": "<a>", "core-metadata": {"sha256": "0"}}, {"url": "a-2.zip"}]}`,
		`{"releases": {"1": [{"filename": "a-1.zip", "upload_time": "2001-01-01T00:00:00"}]}}`,
		`<base href="/f/"><a href="a-1-py3-none-any.whl#sha256=0" data-upload-time="2001-01-01T00:00:00Z" data-yanked data-core-metadata="a=b">`,
	} {
		f.Add([]byte(seed))
	}
	rules := Rules{MinAge: time.Hour, Strict: true}
	root := &url.URL{Scheme: "https", Host: "index.example", Path: "/simple/"}
	load := func(p protocol, mediaType string, body []byte) (index, error) {
		return p.load(query{root: root, name: "a", needDates: true}, func(u *url.URL, _ string) (document, error) {
			return document{url: u, mediaType: mediaType, body: body}, nil
		})
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		agreesWithEncodingJSON(t, data)
		for _, p := range protocols {
			for _, from := range []string{simpleJSON, simpleHTML} {
				x, err := load(p, from, data)
				if err != nil {
					continue
				}
				for _, to := range []string{simpleJSON, simpleHTML} {
					mediaType, body, err := x.render(to, rules.oldEnough)
					if err != nil {
						t.Fatalf("render: %v", err)
					}
					again, err := load(p, mediaType, body)
					if err != nil {
						t.Fatalf("load(%q): %v", body, err)
					}
					for _, r := range again.releases() {
						if !rules.oldEnough(r.published) {
							t.Fatalf("%q holds the withheld %+v", body, r)
						}
					}
				}
			}
		}
	})
}

// FuzzRequest checks that a URL which a sandbox may ask for has one reading, and that
// the names read from it are those that the rules would be given.
func FuzzRequest(f *testing.F) {
	for _, seed := range []string{
		"/r/A_b/", "/f/a-2-1.0.zip", "/f/a-1%2Bx-py3-none-any.whl.metadata", "/r/@s%2fa", "/r/@s/a/-/a-1.0.0.tgz", "/x/a-1.0.0.tgz?k=v", "/r/a/%2e%2e/b",
	} {
		f.Add(seed)
	}
	root := &url.URL{Scheme: "https", Host: "index.example", Path: "/r/"}
	f.Fuzz(func(t *testing.T, request string) {
		u, err := url.ParseRequestURI(request)
		if err != nil || !isPlainPath(u) {
			return
		}
		if path.Clean(u.Path) != strings.TrimSuffix(u.Path, "/") || strings.ContainsAny(u.Path, "\\%;?#\x00") {
			t.Fatalf("%q passes for plain", u.Path)
		}
		u.Host = root.Host
		for ecosystem, p := range protocols {
			claims := p.claims(&source{p, ecosystem, root}, targetOf(u))
			if len(claims) > maxClaims {
				t.Fatalf("%s has %d readings", ecosystem, len(claims))
			}
			for _, c := range claims {
				if name, ok := p.indexName(c.name); !ok || name != c.name {
					t.Fatalf("%s reads the name %q, whose index is that of %q", ecosystem, c.name, name)
				}
			}
		}
	})
}

func agreesWithEncodingJSON(t *testing.T, data []byte) {
	got, err := parseDocument(data)
	if err != nil {
		return
	}
	var want map[string]json.RawMessage
	err = json.Unmarshal(data, &want)
	if err != nil || !maps.EqualFunc(got, want, func(a []byte, b json.RawMessage) bool { return bytes.Equal(a, b) }) {
		t.Fatalf("parseDocument = %q, want %q, %v", got, want, err)
	}
}
