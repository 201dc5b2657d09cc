package config

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/token"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The parser keeps the whole path of every value, so its memory is the product
// of these three.
const (
	maxTokens   = 100_000
	maxDepth    = 16
	maxKeyBytes = 256
)

// oddSpace finds one in a line's indentation or after its key, where text pasted from a web page has them.
var oddSpace = regexp.MustCompile(`^[ \t-]*(\w+:)?[^\P{Zs} ]`)

// The lexer makes every token before one can be counted, so what can start a token is counted first.
const (
	yamlMarks = "-:,[]{}&*!?|><%@`'\""
	maxMarks  = 150_000
)

// tokenize returns the tokens of the file's one document, once they are known
// to be safe to parse.
func (c *Config) tokenize(data []byte) (token.Tokens, error) {
	text, err := c.decodeText(data)
	if err != nil {
		return nil, err
	}
	marks := 0
	for i, r := range text {
		if strings.ContainsRune(yamlMarks, r) {
			marks++
		}
		if marks > maxMarks {
			return nil, c.errorAt(1+strings.Count(text[:i], "\n"), nil, "the file has more than %d of the marks %s", maxMarks, yamlMarks)
		}
	}
	tokens, err := c.soleDocument(lexer.Tokenize(text))
	if err != nil {
		return nil, err
	}
	return tokens, c.checkShape(tokens)
}

// decodeText returns data as UTF-8, with each line ending in a line feed.
func (c *Config) decodeText(data []byte) (string, error) {
	data, _, err := transform.Bytes(textunicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", c.errorAt(1, nil, "%w", err)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	for i, line := range strings.Split(text, "\n") {
		switch {
		case !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
			return "", c.errorAt(i+1, nil, "this line is not UTF-8, or holds a control character; save the file as UTF-8")
		case strings.ContainsAny(line, "\u2028\u2029"): // an editor may show as a key what is the rest of a comment
			return "", c.errorAt(i+1, nil, "this line holds a Unicode line separator, which ends no line in YAML; type a line break in its place")
		case oddSpace.MatchString(line):
			return "", c.errorAt(i+1, nil, "this line holds a no-break or other special space, which is no space in YAML; type a plain one in its place")
		}
	}
	return strings.TrimSuffix(text, "\n") + "\n", nil
}

// soleDocument drops comments, directives and document markers. Left to the
// parser, two markers in a row would hide all that follows them.
func (c *Config) soleDocument(all token.Tokens) (token.Tokens, error) {
	var tokens token.Tokens
	ended, directiveLine := false, 0
	for _, t := range all {
		switch {
		case t.Type == token.CommentType, t.Position.Line == directiveLine:
		case t.Type == token.DirectiveType && len(tokens) == 0:
			directiveLine = t.Position.Line
		case t.Type == token.DocumentHeaderType, t.Type == token.DocumentEndType:
			ended = len(tokens) > 0
		case ended:
			return nil, c.errorAt(t.Position.Line, keyPath{t.Value}, "this starts a second document; remove the --- or ... above it, and keep one set of keys")
		default:
			tokens = append(tokens, t)
		}
	}
	return tokens, nil
}

func (c *Config) checkShape(tokens token.Tokens) error {
	var columns []int // of the open blocks
	brackets := 0
	openBlock := func(t *token.Token) {
		if brackets > 0 {
			return
		}
		for len(columns) > 0 && columns[len(columns)-1] >= t.Position.Column {
			columns = columns[:len(columns)-1]
		}
		columns = append(columns, t.Position.Column)
	}
	for i, t := range tokens {
		line := t.Position.Line
		if hasBadTab(t, tokens[max(i-1, 0)]) {
			return c.errorAt(line, keyBefore(tokens, t), `this line holds a tab; indent with spaces, and write a tab in a value as \t in double quotes`)
		}
		switch t.Type {
		case token.TagType, token.MappingKeyType:
			return c.errorAt(line, keyBefore(tokens, t), "YAML's tags (!) and complex keys (?) are not used here; remove it, or put the text in quotes")
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets = max(brackets-1, 0)
		case token.SequenceEntryType:
			openBlock(t)
		case token.MappingValueType:
			key := tokens[max(i-1, 0)]
			if len(key.Value) > maxKeyBytes {
				return c.errorAt(line, nil, "the key that starts %.40q is longer than %d bytes", key.Value, maxKeyBytes)
			}
			openBlock(key)
		default:
		}
		if len(columns)+brackets > maxDepth {
			return c.errorAt(line, keyBefore(tokens, t), "values are nested deeper than %d", maxDepth)
		}
		if i == maxTokens {
			return c.errorAt(line, keyBefore(tokens, t), "the file has more than %d keys, values and marks", maxTokens)
		}
	}
	return nil
}

// hasBadTab reports whether a token has a tab that the lexer refuses or, within a value, would lose.
func hasBadTab(t, previous *token.Token) bool {
	if t.Type == token.InvalidType {
		return strings.Contains(t.Error, "\t") || strings.HasPrefix(t.Error, "tab ")
	}
	inBlock := previous.Type == token.LiteralType || previous.Type == token.FoldedType
	return !inBlock && t.Type != token.SingleQuoteType && strings.Contains(strings.TrimSpace(t.Origin), "\t")
}

// keyBefore returns the last key up to a token, for errors that come before
// there is a tree to find its whole path in.
func keyBefore(tokens token.Tokens, at *token.Token) keyPath {
	var key keyPath
	for i, t := range tokens {
		if i+1 < len(tokens) && tokens[i+1].Type == token.MappingValueType {
			key = keyPath{t.Value}
		}
		if t == at {
			break
		}
	}
	return key
}
