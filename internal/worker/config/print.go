package config

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"

	"github.com/sandyard-project/sandyard/internal/common/duration"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// YAML returns the configuration in effect, as a file that means the same wherever it is kept, but for the
// proxy's password. A default limit appears as a comment, since writing it as a key would make strict insist on it.
func (c *Config) YAML() []byte {
	shown := *c
	if proxy, err := url.Parse(c.Egress.UpstreamProxy); err == nil {
		shown.Egress.UpstreamProxy = proxy.Redacted()
	}
	out := fmt.Appendf(nil, "%s\nprofiles:\n", marshal(shown))
	for _, name := range slices.Sorted(maps.Keys(c.Profiles)) {
		out = fmt.Appendf(out, "  %s:\n    %s\n", quote(name), strings.ReplaceAll(c.Profiles[name].yaml(), "\n", "\n    "))
	}
	return out
}

var defaultBackgroundTimeout = regexp.MustCompile(`(?m)^  # background_timeout: .*\n`)

// Digest is the same for two profiles that mean the same, however they are written. Workers
// of different releases compare it, so the text that is hashed must stay as it is.
func (p *Profile) Digest() string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(defaultBackgroundTimeout.ReplaceAllString(p.yaml(), "")+"\n")))
}

func (p *Profile) yaml() string {
	var printed struct {
		Profile *Profile `yaml:",inline"`
		Policy  struct {
			Keys   policyKeys    `yaml:",inline"`
			Limits yaml.MapSlice `yaml:",inline"`
			Strict bool          `yaml:"strict"` // in place of that in Keys, to come last
		} `yaml:"policy"`
		Block yaml.MapSlice `yaml:",inline"`
	}
	printed.Profile, printed.Policy.Keys, printed.Policy.Strict = p, policyKeysOf(p.Policy), p.Policy.Strict
	const whereEnforced = "by default, where the provider can enforce it"
	remarks := map[string]string{"background_timeout": "by default", string(wire.LimitNetwork): whereEnforced}
	for _, row := range limits {
		if value := row.value(&p.Policy); !value.IsZero() {
			printed.Policy.Limits = append(printed.Policy.Limits, yaml.MapItem{Key: string(row.name), Value: value.Interface()})
			remarks[string(row.name)] = whereEnforced
		}
	}
	if block := p.config.at(p.key(p.Type)); block != nil {
		own, _ := asWritten(block).(yaml.MapSlice)
		printed.Block = yaml.MapSlice{{Key: p.Type, Value: struct {
			Backend Backend       `yaml:",inline"`
			Own     yaml.MapSlice `yaml:",inline"`
		}{p.Backend, slices.DeleteFunc(own, func(item yaml.MapItem) bool { return slices.Contains(backendKeys, fmt.Sprint(item.Key)) })}}}
	}

	root := marshal(printed)
	policy, _ := lookup(root, "policy")
	for _, pair := range policy.(*ast.MappingNode).Values {
		if name := textOf(pair.Key); remarks[name] != "" && p.config.at(p.key("policy", name)) == nil {
			pair.Key, pair.Value = plainNode("# "+name, pair.Key), plainNode(fmt.Sprintf("%s (%s)", pair.Value, remarks[name]), pair.Value)
		}
	}
	return root.String()
}

// asWritten returns a provider's own keys, whose types are not known here, with each scalar in the file's spelling.
func asWritten(n ast.Node) any {
	var mapping yaml.MapSlice
	var list []any
	for key, value := range entries(n) {
		item := asWritten(value)
		mapping, list = append(mapping, yaml.MapItem{Key: textOf(key), Value: item}), append(list, item)
	}
	switch n := n.(type) {
	case *ast.MappingNode:
		return mapping
	case *ast.SequenceNode:
		return list
	case *ast.NullNode:
		return nil
	case *ast.StringNode:
		return n.Value
	}
	return unquoted(textOf(n))
}

// An unquoted is printed as it is, unless it has a colon. It passes through go-yaml in single quotes, which nothing else has.
type unquoted string

func (u unquoted) MarshalYAML() ([]byte, error) { return []byte("'" + u + "'"), nil }

func marshal(v any) ast.Node {
	n, err := yaml.ValueToNode(v, yaml.AutoInt(),
		yaml.CustomMarshaler(func(d time.Duration) ([]byte, error) { return unquoted(duration.Format(d)).MarshalYAML() }),
		yaml.CustomMarshaler(func(p netip.Prefix) ([]byte, error) { return unquoted(p.String()).MarshalYAML() }))
	if err != nil {
		panic(err) // only a type can be at fault, and these are this package's own
	}
	ast.Walk(style{}, n)
	return n
}

// style puts each list on one line, and quotes every string that is not a plain word or path.
type style struct{}

func (s style) Visit(n ast.Node) ast.Visitor {
	switch n := n.(type) {
	case *ast.SequenceNode:
		n.SetIsFlowStyle(true)
	case *ast.StringNode:
		switch {
		case strings.HasPrefix(n.Value, `"`): // go-yaml has quoted it
		case n.Token.Type == token.SingleQuoteType && !strings.Contains(n.Value, ":"):
			*n = *plainNode(n.Value, n)
		default:
			*n = *plainNode(quote(n.Value), n)
		}
	}
	return s
}

// plainNode returns a node that prints as exactly this text, at the place of another.
func plainNode(text string, at ast.Node) *ast.StringNode {
	return ast.String(token.String(text, text, at.GetToken().Position))
}

var plainText = regexp.MustCompile(`^[A-Za-z/_][\w./-]*$`)

// quote writes a string so that YAML reads it as one. Go's escapes are all YAML's too.
func quote(s string) string {
	if plainText.MatchString(s) && !token.IsNeedQuoted(s) {
		return s
	}
	return strconv.Quote(s)
}
