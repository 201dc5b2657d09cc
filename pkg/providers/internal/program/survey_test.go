package program

import (
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
)

func TestSurvey_ReadsWhatInstallersPrint(t *testing.T) {
	t.Parallel()
	type found = []providers.Registry
	for name, c := range map[string]struct {
		parse  func([]byte) (found, error)
		stdout string
		want   found
	}{
		"pip with no settings": {parsePip, "", found{{URL: pythonIndex}}},
		"pip, whose variables win": {
			parsePip, ":env:.index-url='https://a.test/simple'\nglobal.extra-index-url='\\nhttps://b.test/\\nhttps://c.test/'\nglobal.index-url='https://lost.test/'\n",
			found{{URL: "https://a.test/simple"}, {URL: "https://b.test/"}, {URL: "https://c.test/"}},
		},
		"npm with a scope": {
			parseNPM, `{"registry": "https://a.test/", "@acme:registry": "https://b.test/", "omit": []}`,
			found{{URL: "https://a.test/"}, {URL: "https://b.test/", Scope: "@acme"}},
		},
		"go with fallbacks": {
			parseGo, `{"GOPROXY": "https://a.test|b.test,direct", "GOSUMDB": "sum.test+key"}`,
			found{{URL: "https://a.test"}, {URL: "https://b.test"}, {URL: "https://sum.test"}},
		},
		"go with neither":        {parseGo, `{"GOPROXY": "off", "GOSUMDB": "off"}`, nil},
		"cargo with no settings": {parseCargo, "{}", found{{URL: cargoIndex}}},
		"cargo with a mirror": {
			parseCargo, `{"source": {"crates-io": {"replace-with": "ours"}}, "registries": {"ours": {"index": "sparse+https://a.test/"}}}`,
			found{{URL: "sparse+https://a.test/"}},
		},
	} {
		if got, err := c.parse([]byte(c.stdout)); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, %v; want %v", name, got, err, c.want)
		}
	}
}

// FuzzSurvey requires that pip and npm always have a main registry, and that only npm's others have scopes.
func FuzzSurvey(f *testing.F) {
	f.Add([]byte("global.index-url='https://a.test/'\ninstall.extra-index-url='b\\nc'"))
	f.Add([]byte(`{"registry": "a", "@s:registry": "b", "GOPROXY": "a|b,off", "GOSUMDB": "n+k u"}`))
	f.Add([]byte(`{"source": {"crates-io": {"replace-with": "m"}, "m": {"replace-with": "crates-io", "registry": "sparse+https://a.test/"}}}`))
	f.Fuzz(func(t *testing.T, stdout []byte) {
		for tool, parse := range map[string]func([]byte) ([]providers.Registry, error){"pip": parsePip, "npm": parseNPM, "go": parseGo, "cargo": parseCargo} {
			found, err := parse(stdout)
			if err == nil && len(found) == 0 && (tool == "pip" || tool == "npm") {
				t.Errorf("%s has no registry", tool)
			}
			for i, r := range found {
				if scoped := tool == "npm" && i > 0; scoped != (r.Scope != "") {
					t.Errorf("registry %d of %s is %+v", i, tool, r)
				}
			}
		}
	})
}
