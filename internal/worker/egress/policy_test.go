package egress

import (
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
)

// covers is the plain reading of an entry of an allowlist.
func covers(entry string, host address.Host) bool {
	text, wild := strings.CutPrefix(entry, "*.")
	listed, err := address.Parse(text)
	if wild {
		return err == nil && listed.Port == host.Port && strings.HasSuffix(host.Name, "."+listed.Name)
	}
	return err == nil && listed == host
}

func TestDecide_NarrowingNeverWidens(t *testing.T) {
	t.Parallel()
	names := []string{"a.test", "A.test.", "b.a.test", "c.b.a.test", "ba.test", "a.test:8443", "b.a.test:8443", "192.0.2.1"}
	entries := append([]string{"*.test", "*.a.test", "*.a.test:8443"}, names...)
	testproperty.Check(t, func(t *rapid.T) {
		config := Config{
			Mode:     rapid.SampledFrom([]Mode{Config{}.Mode, Allowlist, AllowAny}).Draw(t, "mode"),
			Withheld: map[string]string{rapid.SampledFrom(names).Draw(t, "withheld"): ""},
		}
		for _, entry := range rapid.SliceOfN(rapid.SampledFrom(entries), 0, 4).Draw(t, "profile's") {
			config.Allow = append(config.Allow, Allowed{Host: entry})
		}
		profiles, err := newPolicy(config)
		if err != nil {
			t.Fatal(err)
		}
		own := rapid.SliceOfN(rapid.SampledFrom(append(entries, "*")), 0, 4).Draw(t, "own")
		scope := &Scope{broker: &Broker{policy: profiles}, ScopeOptions: ScopeOptions{Narrowed: func() ([]string, bool) { return own, true }}}
		for _, name := range names {
			host, _ := address.Parse(name)
			want, _ := profiles.decide(host)
			if CheckHosts(own) != nil || !slices.ContainsFunc(own, func(entry string) bool { return covers(entry, host) }) {
				want = permit{}
			}
			if got, err := scope.decide(host); got != want || (err == nil) != (want != permit{}) {
				t.Fatalf("decide(%s) = %+v, %v; want %+v", name, got, err, want)
			}
		}
	})
}

func FuzzHostRule(f *testing.F) {
	for _, seed := range [][2]string{
		{"*.a.test", "B.a.test."},
		{"*.a.test", "ba.test"},
		{"a.test:80", "a.test:080"},
		{"192.0.2.1", "0xc0.0.513"},
		{"*.2.1", "192.0.2.1"},
		{"[2001:db8::1]", "[2001:DB8:0::1]:443"},
		{"k.test", "\u212a.test"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, entry, name string) {
		host, err := address.Parse(name)
		if err != nil {
			return
		}
		if again, err := address.Parse(host.String()); err != nil || again != host || strings.Trim(host.Name, "abcdefghijklmnopqrstuvwxyz0123456789.:_-") != "" {
			t.Fatalf("%q is %q, which reads back as %v, %v", name, host, again, err)
		}
		p, err := allowlistOf([]string{entry})
		if err != nil {
			return
		}
		_, literal := host.IP()
		if _, err := p.decide(host); (err == nil) != covers(entry, host) || err == nil && literal && entry[0] == '*' {
			t.Errorf("under %q, decide(%v) = %v", entry, host, err)
		}
	})
}

// FuzzPathPrefix requires that a path stays under its prefix, however often a server decodes it.
func FuzzPathPrefix(f *testing.F) {
	for _, seed := range []string{"", "/a%2fb", "-other/a", "/../b", "/%252e%252e/b", "/..;x/b", "/a\\..\\..\\b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		const prefix = "/team/repo"
		if _, ok := longestPrefix([]string{prefix}, prefix+rest); !ok {
			return
		}
		for read, before := prefix+rest, ""; read != before; {
			if cleaned := path.Clean(strings.ReplaceAll(read, "\\", "/")); !strings.HasPrefix(cleaned+"/", prefix+"/") {
				t.Fatalf("%q is accepted, and leads to %q", prefix+rest, cleaned)
			}
			decoded, err := url.PathUnescape(read)
			if err != nil {
				t.Fatalf("%q is accepted, and servers may differ on it: %v", prefix+rest, err)
			}
			read, before = decoded, read
		}
	})
}
