package config

import (
	"errors"
	"slices"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
)

// A node is a YAML value, with its aliases and merge keys resolved. Nil stands
// for one that is absent.
type node struct {
	kind    kind
	text    string  // of a scalar, as written but for its quotes
	typed   any     // of a scalar, as YAML reads it
	entries []entry // of a mapping, or of a list, whose keys are itemNames
}

type entry struct {
	key   string
	line  int
	value *node
	// remark, if set, has the entry printed as a comment.
	remark string
}

type kind string

const (
	kindNull    kind = "nothing"
	kindScalar  kind = "a single value"
	kindList    kind = "a list"
	kindMapping kind = "a mapping"
)

func (n *node) find(key string) *entry {
	if n == nil {
		return nil
	}
	if i := slices.IndexFunc(n.entries, func(e entry) bool { return e.key == key }); i >= 0 {
		return &n.entries[i]
	}
	return nil
}

func (n *node) child(key string) *node {
	if e := n.find(key); e != nil {
		return e.value
	}
	return nil
}

// filter returns a copy of n with the entries whose keys pass keep.
func (n *node) filter(keep func(key string) bool) *node {
	if n == nil {
		return nil
	}
	kept := *n
	kept.entries = slices.DeleteFunc(slices.Clone(n.entries), func(e entry) bool { return !keep(e.key) })
	return &kept
}

// parseTree returns nil for a file with nothing in it.
func (c *Config) parseTree(data []byte) (root *node, err error) {
	defer func() {
		if recover() != nil { // the parser can, on some broken input
			root, err = nil, c.errorAt(1, nil, "the file is not valid YAML")
		}
	}()
	tokens, err := c.tokenize(data)
	if err != nil || len(tokens) == 0 {
		return nil, err
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if syntax, ok := errors.AsType[*yaml.SyntaxError](err); ok && syntax.Token != nil {
		return nil, c.errorAt(syntax.Token.Position.Line, keyBefore(tokens, syntax.Token), "not valid YAML: %s", syntax.Message)
	} else if err != nil {
		return nil, c.errorAt(1, nil, "not valid YAML: %w", err)
	}
	b := builder{config: c, anchors: map[string]anchor{}}
	return b.build(file.Docs[0].Body, nil)
}

// A builder turns the parser's tree into nodes.
type builder struct {
	config  *Config
	anchors map[string]anchor
	size    int // of all that is built so far, about as it would be written with no alias
}

type anchor struct {
	value *node
	size  int
}

func (b *builder) build(from ast.Node, key keyPath) (*node, error) {
	b.size++
	switch from := from.(type) {
	case *ast.NullNode:
		return &node{kind: kindNull, text: from.Token.Value}, nil
	case *ast.LiteralNode:
		return b.build(from.Value, key)
	case *ast.AnchorNode:
		before := b.size
		n, err := b.build(from.Value, key)
		b.anchors[from.Name.GetToken().Value] = anchor{n, b.size - before}
		return n, err
	case *ast.AliasNode:
		return b.alias(from, key)
	case *ast.SequenceNode:
		return b.list(from, key)
	case *ast.MappingNode:
		return b.mapping(from.Values, key)
	case *ast.MappingValueNode:
		return b.mapping([]*ast.MappingValueNode{from}, key)
	case ast.ScalarNode:
		text := from.GetToken().Value
		b.size += len(text)
		return &node{kind: kindScalar, text: text, typed: from.GetValue()}, nil
	}
	return nil, b.config.errorAt(lineOf(from), key, "a YAML %s is not used here", from.Type())
}

func (b *builder) alias(from *ast.AliasNode, key keyPath) (*node, error) {
	name := from.Value.GetToken().Value
	a, ok := b.anchors[name]
	if !ok {
		return nil, b.config.errorAt(lineOf(from), key, "there is no anchor named %.40q above; put a glob that starts with * in quotes", name)
	}
	if b.size += a.size; b.size > maxFileBytes {
		return nil, b.config.errorAt(lineOf(from), key, "with its aliases written out, the file is larger than the limit of 1 MiB")
	}
	return a.value, nil
}

func (b *builder) list(from *ast.SequenceNode, key keyPath) (*node, error) {
	n := &node{kind: kindList}
	for i, item := range from.Values {
		value, err := b.build(item, key.item(i))
		if err != nil {
			return nil, err
		}
		n.entries = append(n.entries, entry{key: itemName(i), line: lineOf(item), value: value})
	}
	return n, nil
}

func (b *builder) mapping(pairs []*ast.MappingValueNode, key keyPath) (*node, error) {
	n := &node{kind: kindMapping}
	lines := map[string]int{}
	var inherited []entry
	for _, pair := range pairs {
		name, err := b.build(pair.Key, key)
		if err != nil {
			return nil, err
		}
		line, at := lineOf(pair.Key), key.child(name.text)
		if name.kind == kindList || name.kind == kindMapping || len(name.text) > maxKeyBytes {
			return nil, b.config.errorAt(line, key, "a key must be text of at most %d bytes", maxKeyBytes)
		}
		if first, twice := lines[name.text]; twice {
			return nil, b.config.errorAt(line, at, "duplicate key, first set on line %d; keep one of the two", first)
		}
		lines[name.text] = line
		value, err := b.build(pair.Value, at)
		if err != nil {
			return nil, err
		}
		if !pair.Key.IsMergeKey() {
			n.entries = append(n.entries, entry{key: name.text, line: line, value: value})
		} else if inherited, err = merged(value); err != nil {
			return nil, b.config.errorAt(line, at, "%w", err)
		}
	}
	// A mapping's own keys win, and then those of the earlier source.
	for _, e := range inherited {
		if _, overridden := lines[e.key]; !overridden {
			n.entries, lines[e.key] = append(n.entries, e), e.line
		}
	}
	return n, nil
}

// merged returns the entries that the value of a merge key brings.
func merged(value *node) ([]entry, error) {
	sources := []entry{{value: value}}
	if value.kind == kindList {
		sources = value.entries
	}
	var entries []entry
	for _, source := range sources {
		if source.value.kind != kindMapping {
			return nil, errors.New("a merge key takes a mapping or a list of them, as in <<: *base")
		}
		entries = append(entries, source.value.entries...)
	}
	return entries, nil
}

func lineOf(n ast.Node) int { return n.GetToken().Position.Line }
