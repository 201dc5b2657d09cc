package config

import (
	"errors"
	"iter"
	"regexp"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// parse returns the file as mappings, lists and scalars, or nil if there is nothing in it.
func (c *Config) parse(data []byte) (root ast.Node, err error) {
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
		return nil, c.errorAt(syntax.Token.Position.Line, keyBefore(tokens, syntax.Token), "not valid YAML: %s", explain(syntax))
	} else if err != nil {
		return nil, c.errorAt(1, nil, "not valid YAML: %w", err)
	}
	e := expander{config: c, anchors: map[string]anchor{}}
	root = e.expand(file.Docs[0].Body, nil)
	return root, e.err
}

var keyWithoutSpace = regexp.MustCompile(`^\w+:[^\s/]`)

// explain adds the likely cause to a message of the parser.
func explain(syntax *yaml.SyntaxError) string {
	switch text := strings.TrimSpace(syntax.Token.Origin); {
	case strings.HasPrefix(text, "`"):
		return syntax.Message + "; remove the lines of a Markdown code fence, or put the text in quotes"
	case keyWithoutSpace.MatchString(text):
		return syntax.Message + "; a key needs a space after its colon"
	}
	return syntax.Message + "; check the indentation, the brackets and the quotes"
}

// An expander replaces aliases and merge keys by what they stand for, and keeps the first error.
// go-yaml's decoder would expand them without bound, and lets a merged key override a mapping's own.
type expander struct {
	config  *Config
	anchors map[string]anchor
	size    int // of all that is expanded so far, about as it would be written with no alias
	err     error
}

type anchor struct {
	value ast.Node
	size  int
}

func (e *expander) fail(at ast.Node, key keyPath, format string, args ...any) {
	if e.err == nil {
		e.err = e.config.errorAt(lineOf(at), key, format, args...)
	}
}

func (e *expander) expand(n ast.Node, key keyPath) ast.Node {
	if e.err != nil {
		return n
	}
	e.size += 1 + len(textOf(n))
	switch n := n.(type) {
	case *ast.LiteralNode:
		return e.expand(n.Value, key)
	case *ast.AnchorNode:
		before := e.size
		value := e.expand(n.Value, key)
		e.anchors[textOf(n.Name)] = anchor{value, e.size - before}
		return value
	case *ast.AliasNode:
		a, known := e.anchors[textOf(n.Value)]
		e.size += a.size
		switch {
		case !known:
			e.fail(n, key, "there is no anchor named %.40q above; put a glob that starts with * in quotes", textOf(n.Value))
		case e.size > maxFileBytes:
			e.fail(n, key, "with its aliases written out, the file is larger than the limit of 1 MiB")
		default:
			return a.value
		}
	case *ast.SequenceNode:
		for i, item := range n.Values {
			n.Values[i] = e.expand(item, key.item(i))
		}
	case *ast.MappingNode:
		n.Values = e.expandPairs(n.Values, key)
	}
	return n
}

func (e *expander) expandPairs(written []*ast.MappingValueNode, key keyPath) (pairs []*ast.MappingValueNode) {
	lines := map[string]int{}
	var sources []ast.Node
	for _, pair := range written {
		name := e.expand(pair.Key, key)
		at := key.child(textOf(name))
		if kindOf(name) == kindList || kindOf(name) == kindMapping || len(textOf(name)) > maxKeyBytes {
			e.fail(pair.Key, key, "a key must be text of at most %d bytes", maxKeyBytes)
		}
		if first, twice := lines[textOf(name)]; twice {
			e.fail(pair.Key, at, "duplicate key, first set on line %d; keep one of the two", first)
		}
		lines[textOf(name)] = lineOf(pair.Key)
		value := e.expand(pair.Value, at)
		switch list, isList := value.(*ast.SequenceNode); {
		case !pair.Key.IsMergeKey():
			pairs = append(pairs, ast.MappingValue(pair.Start, textNode(textOf(name), pair.Key), value))
		case isList:
			sources = list.Values
		default:
			sources = []ast.Node{value}
		}
	}
	// A mapping's own keys win, and then those of the earlier source.
	for _, source := range sources {
		mapping, ok := source.(*ast.MappingNode)
		if !ok {
			e.fail(source, key.child("<<"), "a merge key takes a mapping or a list of them, as in <<: *base")
			break
		}
		for _, pair := range mapping.Values {
			if _, overridden := lines[textOf(pair.Key)]; !overridden {
				pairs, lines[textOf(pair.Key)] = append(pairs, pair), lineOf(pair.Key)
			}
		}
	}
	return pairs
}

// entries yields the keys and values of a mapping, or the items of a list under their itemNames.
func entries(n ast.Node) iter.Seq2[ast.MapKeyNode, ast.Node] {
	return func(yield func(ast.MapKeyNode, ast.Node) bool) {
		switch n := n.(type) {
		case *ast.MappingNode:
			for _, pair := range n.Values {
				if !yield(pair.Key, pair.Value) {
					return
				}
			}
		case *ast.SequenceNode:
			for i, item := range n.Values {
				if !yield(textNode(itemName(i), item), item) {
					return
				}
			}
		}
	}
}

// lookup returns the value under a key, or nil, and the line of as much of the key as there is.
func lookup(n ast.Node, key ...string) (value ast.Node, line int) {
	line = 1
	for _, name := range key {
		parent := n
		n = nil
		for k, v := range entries(parent) {
			if textOf(k) == name {
				n, line = v, lineOf(k)
				break
			}
		}
	}
	return n, line
}

// textOf returns a scalar as it is written, but for its quotes.
func textOf(n ast.Node) string { return n.GetToken().Value }

func lineOf(n ast.Node) int { return n.GetToken().Position.Line }

// textNode returns a string at the place of another node.
func textNode(text string, at ast.Node) *ast.StringNode {
	return ast.String(token.DoubleQuote(text, strconv.Quote(text), at.GetToken().Position))
}
