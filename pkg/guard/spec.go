package guard

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Spec names a package in a registry, and perhaps its version: never a file,
// a folder, a URL or an installer's option.
type Spec struct {
	Ecosystem string
	// Text is the spec as the request gave it.
	Text string
	// Name is the package's: in PEP 503 form for Python, and otherwise as typed.
	// For Go it is the path before the @.
	Name string

	reason *string // where Refuse writes, while a Rule runs
}

// A grammar is the built-in rule of one ecosystem.
type grammar struct {
	// parse returns the name in a spec that has passed the baseline.
	parse  func(text string) (name string, err error)
	isName func(string) bool
	// same maps the spellings that are surely one package to one string, for
	// allow. alike does so for all that might be one package, for deny.
	same, alike func(string) string
	// nested says that a name covers the paths beneath it.
	nested bool
}

var grammars = map[string]grammar{
	wire.EcosystemPython: {parse: parsePython, isName: isPythonName, same: foldPython, alike: foldPython},
	wire.EcosystemNode:   {parse: parseNode, isName: isNodeName, same: asTyped, alike: strings.ToLower},
	wire.EcosystemGo:     {parse: parseGo, isName: isGoPath, same: asTyped, alike: foldGo, nested: true},
	wire.EcosystemCargo:  {parse: parseCargo, isName: isCrateName, same: foldCrate, alike: foldCrate},
}

func asTyped(name string) string { return name }

// hasRule reports whether an ecosystem has a built-in rule.
func hasRule(ecosystem string) bool {
	_, ok := grammars[ecosystem]
	return ok
}

// Ecosystems lists, in order, those that have a built-in rule. No other can be installed from.
func Ecosystems() []string { return slices.Sorted(maps.Keys(grammars)) }

// knownEcosystems returns those among names that have a rule, once each.
func knownEcosystems(names []string) []string {
	return slices.DeleteFunc(Ecosystems(), func(e string) bool { return !slices.Contains(names, e) })
}

func errNoRule(ecosystem string) error {
	return fmt.Errorf("the ecosystem %.40q has no built-in rule (these have: %s)", ecosystem, list(Ecosystems()))
}

// CheckSpec refuses text that no policy would accept as a spec. Its error reads on from a subject, as "breaks the baseline rule".
func CheckSpec(ecosystem, text string) error {
	_, err := parseSpec(ecosystem, text)
	return err
}

// parseSpec checks text against the baseline and then the ecosystem's grammar.
// Its error names the rule that was broken, and never quotes text.
func parseSpec(ecosystem, text string) (Spec, error) {
	g, ok := grammars[ecosystem]
	if !ok {
		return Spec{}, errNoRule(ecosystem)
	}
	if err := checkBaseline(text); err != nil {
		return Spec{}, fmt.Errorf("breaks the baseline rule: %w%s", err, adviceFor(ecosystem, text))
	}
	name, err := g.parse(text)
	if err != nil {
		return Spec{}, fmt.Errorf("breaks the %s rule: %w%s", ecosystem, err, adviceFor(ecosystem, text))
	}
	return Spec{Ecosystem: ecosystem, Text: text, Name: name}, nil
}

// checkBaseline refuses what any installer might take for an option, a path or
// a URL. It lets only ASCII through, so the grammars can fold case safely.
func checkBaseline(text string) error {
	switch {
	case text == "":
		return errors.New("it is empty")
	case len(text) > wire.MaxSpecBytes:
		return fmt.Errorf("it is longer than %d bytes", wire.MaxSpecBytes)
	case strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("it holds whitespace, a control character or one outside ASCII")
	case text[0] == '-':
		return errors.New("it starts with '-', like an option")
	case strings.Contains(text, "://"):
		return errors.New("it is a URL, and only registry packages can be installed")
	case strings.ContainsAny(text[:1], `./~\`), strings.HasPrefix(text[1:], ":"):
		return errors.New("it is a path, and only registry packages can be installed")
	}
	return nil
}

// whole returns a test that all of a string matches expr, which it compiles on
// first use: most programs that link this package never see a spec.
func whole(expr string) func(string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + expr + `)$`) })
	return func(s string) bool { return compiled().MatchString(s) }
}

// separated is the expression for one or more of item, with sep between.
func separated(item, sep string) string {
	return `(?:` + item + `)(?:` + sep + `(?:` + item + `))*`
}

var errArchive = errors.New("it ends like an archive's name, which the installer would open as a local file")
