package guard_test

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/guard"
)

type specCase struct{ Ecosystem, Spec, Verdict, Name string }

// recordedSpecs returns cases whose verdicts come from the installers' own
// parsers. Their inputs are model-written, and their "why" is model-labelled.
func recordedSpecs(t testing.TB) []specCase {
	t.Helper()
	data, err := os.ReadFile("testdata/package-specs.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	var cases []specCase
	for line := range bytes.Lines(data) {
		var c specCase
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		cases = append(cases, c)
	}
	if len(cases) != 400 {
		t.Fatalf("found %d cases, want 400", len(cases))
	}
	return cases
}

func TestParseSpec_AgreesWithTheInstallers(t *testing.T) {
	t.Parallel()
	for _, c := range recordedSpecs(t) {
		got, err := guard.ParseSpec(c.Ecosystem, c.Spec)
		if (err == nil) != (c.Verdict == "accept") || got.Name != c.Name {
			t.Errorf("ParseSpec(%s, %q) = %q, %v; want %s %q", c.Ecosystem, c.Spec, got.Name, err, c.Verdict, c.Name)
		}
	}
}

func TestParseSpec_FollowsTheGrammars(t *testing.T) {
	t.Parallel()
	for ecosystem, specs := range map[string]struct{ accept, refuse string }{
		"python": {
			accept: `a backports.tarfile foo==1.0.post1 foo==1.0-1 foo>=1.0a1.dev2 foo~=1.4.5a4 foo[a-b,c.d](>=1,<2) foo!=1.* ` + strings.Repeat("a", 256),
			refuse: `foo~=1 foo>=1.0+cpu foo==1.*.2 foo==1.0a1.* foo==latest foo==1.0|id foo() foo[a,] foo[a]b foo==1[a] foo=1 foo.tar.lzma foo.tbz[a] ` +
				`bzr+lp:foo foo==1.0+a.tar.lz ` + strings.Repeat("a", 257),
		},
		"node": {
			accept: `@scope/_foo @acme/-ui @-/ui@1 foo@1.x-lts foo@^v1.2.3 foo@~1 foo@1||2||^3.1.0-rc.1 foo@X ` + strings.Repeat("a", 214),
			refuse: `foo@... foo@.1 @scope/.x @/foo foo@c:bar foo@1.0.0+build.tar foo.tgz@1 foo@1,2 foo@^ foo@1|2 foo@<*.1 foo@>=1<2 _foo ` + strings.Repeat("a", 215),
		},
		"go": {
			accept: `example.com/a/b.go@latest example.com/Big/Tool@v2.0.0+incompatible example.com/tool@abcdef1 example.com@latest`,
			refuse: `example.com/tool example.com/...@latest example.com/a...z@latest example.com/tool@-x example.com/tool@v1@v2 all@latest ` +
				`main.go@latest example.com//tool@latest example.com/tool/@latest Example.com/tool@latest ./cmd/x@latest`,
		},
		"cargo": {
			accept: `foo_bar foo@14.* foo@14.1.* foo@~1.2 foo@^1.x foo@>=1.0.0-rc.1,<2 foo@*`,
			refuse: `foo@14 foo@1.x foo@1.2 foo@01.0.0 foo@1.0.0-01 foo@1.0.0,<2 foo@1.*.2 foo@^1, foo@ foo.bar 1foo fоo`,
		},
		"ruby": {refuse: "rails"},
	} {
		for spec := range strings.FieldsSeq(specs.accept) {
			if _, err := guard.ParseSpec(ecosystem, spec); err != nil {
				t.Errorf("ParseSpec(%s, %q) = %v, want no error", ecosystem, spec, err)
			}
		}
		for spec := range strings.FieldsSeq(specs.refuse) {
			if got, err := guard.ParseSpec(ecosystem, spec); err == nil {
				t.Errorf("ParseSpec(%s, %q) = %+v, want an error", ecosystem, spec, got)
			}
		}
	}
}

func FuzzParseSpec(f *testing.F) {
	for _, c := range recordedSpecs(f) {
		f.Add(c.Spec)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, ecosystem := range guard.Ecosystems() {
			spec, err := guard.ParseSpec(ecosystem, text)
			if err != nil {
				continue
			}
			if strings.ContainsAny(text, " \t\n\x00:;\\'\"`$&#%") || strings.ContainsAny(text[:1], "-./~") || strings.Contains(text, "/../") {
				t.Errorf("ParseSpec(%s, %q) accepted it, want an error", ecosystem, text)
			}
			if err := guard.CheckPattern([]string{ecosystem}, spec.Name); err != nil {
				t.Errorf("CheckPattern(%s, %q) = %v, want any accepted name to be a pattern", ecosystem, spec.Name, err)
			}
		}
	})
}

func TestCheckSpec_SaysWhatWorksInPlaceOfACommonMistake(t *testing.T) {
	t.Parallel()
	const fromFile = "`submit install -r FILE`"
	for _, c := range []struct{ ecosystem, spec, want string }{
		{"python", "tinypkg >= 1.0", "no spaces, as name>=1.0,<2"},
		{"node", "left right", "no spaces, as name@^1.2"},
		{"python", "-r", fromFile},
		{"python", "-r requirements.txt", fromFile},
		{"python", "--requirement=dev", fromFile},
		{"python", "requirements.txt", fromFile},
		{"python", "Requirements-Dev.IN", fromFile},
		{"python", "./deps/base.txt", fromFile},
		{"python", "--upgrade", "none of the installer's options"},
	} {
		if err := guard.CheckSpec(c.ecosystem, c.spec); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: error = %v, want %q", c.spec, err, c.want)
		}
	}
	for _, spec := range []string{"todo-txt", "todo.txt==1.0", "flufl.lock"} {
		if err := guard.CheckSpec("python", spec); err != nil {
			t.Errorf("%q: error = %v, want none", spec, err)
		}
	}
}
