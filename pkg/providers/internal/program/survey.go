package program

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// pip and cargo do not report their built-in defaults.
const (
	pythonIndex = "https://pypi.org/simple"
	cargoIndex  = "sparse+https://index.crates.io/"
)

// A Survey asks an installer for its settings, and needs no network.
type Survey struct {
	Program stream.Program
	// Parse reads the program's stdout.
	Parse func(stdout []byte) ([]providers.Registry, error)
}

// Survey returns nil for an installer that we do not recognise.
func (s *Site) Survey(ecosystem string) *Survey {
	in := installation{argv: s.Installers[ecosystem]}
	if len(in.argv) == 0 {
		return nil
	}
	ask := func(parse func([]byte) ([]providers.Registry, error), env map[string]string, args ...string) *Survey {
		tool := in.argv[:slices.IndexFunc(in.argv, func(arg string) bool { return slices.Contains(installVerbs, arg) })]
		return &Survey{stream.Program{Argv: slices.Concat(tool, args), Env: s.environment(env), Dir: "/", Needs: s.needs(tool)}, parse}
	}
	switch in.tool() {
	case toolPip, toolPythonPip:
		return ask(parsePip, nil, "config", "list")
	case toolNPM:
		return ask(parseNPM, nil, "config", "list", "--json")
	case toolGo:
		return ask(parseGo, nil, "env", "-json", "GOPROXY", "GOSUMDB")
	case toolCargo: // the variable lets a stable cargo print its settings
		return ask(parseCargo, map[string]string{"RUSTC_BOOTSTRAP": "1"}, "-Zunstable-options", "config", "get", "--format=json")
	case toolUnknown:
	}
	return nil
}

// parsePip reads lines such as global.index-url='URL'. Variables beat the install section, which beats the global one.
func parsePip(stdout []byte) ([]providers.Registry, error) {
	settings := map[string]string{}
	for line := range strings.Lines(string(stdout)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		settings[key] = strings.ReplaceAll(strings.Trim(value, `'"`), `\n`, " ")
	}
	setting := func(name string) string {
		return cmp.Or(settings[":env:."+name], settings["install."+name], settings["global."+name])
	}
	found := []providers.Registry{{URL: cmp.Or(setting("index-url"), pythonIndex)}}
	for extra := range strings.FieldsSeq(setting("extra-index-url")) {
		found = append(found, providers.Registry{URL: extra})
	}
	return found, nil
}

func parseNPM(stdout []byte) ([]providers.Registry, error) {
	var settings map[string]any
	if err := json.Unmarshal(stdout, &settings); err != nil {
		return nil, err
	}
	main, _ := settings["registry"].(string)
	found := []providers.Registry{{URL: main}}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if scope, ok := strings.CutSuffix(key, ":registry"); ok && strings.HasPrefix(scope, "@") {
			url, _ := settings[key].(string)
			found = append(found, providers.Registry{URL: url, Scope: scope})
		}
	}
	return found, nil
}

func parseGo(stdout []byte) (found []providers.Registry, err error) {
	var env struct{ GOPROXY, GOSUMDB string }
	if err := json.Unmarshal(stdout, &env); err != nil {
		return nil, err
	}
	withScheme := func(url string) string {
		if strings.Contains(url, "://") {
			return url
		}
		return "https://" + url
	}
	for proxy := range strings.FieldsFuncSeq(env.GOPROXY, func(r rune) bool { return r == ',' || r == '|' }) {
		if proxy != "direct" && proxy != "off" {
			found = append(found, providers.Registry{URL: withScheme(strings.TrimSpace(proxy))})
		}
	}
	if words := strings.Fields(env.GOSUMDB); len(words) > 0 && words[0] != "off" { // "NAME", "NAME+KEY" or "NAME+KEY URL"
		if len(words) == 1 {
			words[0], _, _ = strings.Cut(words[0], "+")
		}
		found = append(found, providers.Registry{URL: withScheme(words[len(words)-1])})
	}
	return found, nil
}

func parseCargo(stdout []byte) ([]providers.Registry, error) {
	var settings struct {
		Source map[string]struct {
			ReplaceWith string `json:"replace-with"`
			Registry    string
		}
		Registries map[string]struct{ Index string }
	}
	if err := json.Unmarshal(stdout, &settings); err != nil {
		return nil, err
	}
	name := "crates-io"
	for range len(settings.Source) { // bounded, in case the replacements go round
		name = cmp.Or(settings.Source[name].ReplaceWith, name)
	}
	url := cmp.Or(settings.Source[name].Registry, settings.Registries[name].Index)
	if name == "crates-io" {
		url = cargoIndex
	}
	return []providers.Registry{{URL: url}}, nil
}
