package mcp

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	noticeUnknownArguments wire.NoticeCode = "unknown_arguments"

	maxArguments = 64
)

// arguments are those of a call, by name. Models and their hosts spell one value in many
// ways, so each is brought to the form that the tool's schema gives, if its meaning is plain.
type arguments map[string]json.RawMessage

// readArguments returns the arguments that In has, in canonical form, and a notice if there were others.
func readArguments[In any](raw json.RawMessage) (arguments, []wire.Notice, error) {
	var given arguments
	if len(raw) > 0 && json.Unmarshal(unquote(raw), &given) != nil {
		return nil, nil, errArguments("the arguments must be an object, and are %.80s", raw)
	}
	if len(given) > maxArguments {
		return nil, nil, errArguments("there are over %d arguments", maxArguments)
	}
	schema, known := schemaOf[In](), arguments{}
	var ignored []string
	for _, key := range slices.Sorted(maps.Keys(given)) {
		switch value, property := given[key], schema.Properties[key]; {
		case isAbsent(value, property):
		case property == nil:
			if meant := misspelt(key, schema, given); meant != "" {
				return nil, nil, errArguments("there is no argument %.80q; did you mean %q?", key, meant)
			}
			if slices.Contains(neverIgnored, strings.Join(wordsOf(key), "")) {
				return nil, nil, errArguments("there is no argument %.80q, and the call would mean something else without it", key)
			}
			ignored = append(ignored, fmt.Sprintf("%.40q", key))
		case readsItself(reflect.TypeFor[In](), key):
			known[key] = value
		default:
			canonical, err := conform(value, property)
			if err != nil {
				return nil, nil, errArguments("%s is %.80s, but %v", key, value, err)
			}
			known[key] = canonical
		}
	}
	for _, name := range schema.Required {
		if known[name] == nil {
			return nil, nil, errArguments("the argument %q is missing", name)
		}
	}
	if len(ignored) == 0 {
		return known, nil, nil
	}
	return known, []wire.Notice{{Code: noticeUnknownArguments, Message: "the tool has no such arguments, so these had no effect: " + strings.Join(ignored, ", ")}}, nil
}

// text is empty for an argument that is absent.
func (a arguments) text(key string) (text string) {
	_ = json.Unmarshal(a[key], &text)
	return text
}

func (a arguments) setText(key, text string) { a[key], _ = json.Marshal(text) }

func (a arguments) decode(into any) error {
	encoded, err := json.Marshal(a)
	if err == nil {
		err = json.Unmarshal(encoded, into)
	}
	if err != nil {
		return errArguments("%s", wire.AsError(err, wire.CodeInvalidRequest).Message)
	}
	return nil
}

func errArguments(format string, args ...any) error {
	return advise(wire.Errorf(wire.CodeInvalidRequest, format, args...), "Nothing ran. Call the tool again with the arguments that its input schema lists.")
}

// isAbsent is true for null, and for what stands for it where no text is wanted. property is nil for an unknown key.
func isAbsent(value json.RawMessage, property *jsonschema.Schema) bool {
	text := string(value)
	return text == "null" || property != nil && property.Type != "string" && (text == `""` || text == `"null"`)
}

// readsItself reports whether an argument's Go type has rules of its own.
func readsItself(args reflect.Type, key string) bool {
	return slices.ContainsFunc(reflect.VisibleFields(args), func(field reflect.StructField) bool {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		return name == key && reflect.PointerTo(field.Type).Implements(reflect.TypeFor[json.Unmarshaler]())
	})
}

// unquote returns what a JSON string holds, without blanks around it, and any other value as it is.
func unquote(value json.RawMessage) json.RawMessage {
	var text string
	if !bytes.HasPrefix(value, []byte(`"`)) || json.Unmarshal(value, &text) != nil {
		return value
	}
	return json.RawMessage(strings.TrimSpace(text))
}

// conform gives a value the type that its schema asks for.
func conform(value json.RawMessage, schema *jsonschema.Schema) (json.RawMessage, error) {
	switch schema.Type {
	case "string":
		return conformText(value)
	case "number", "integer":
		return conformNumber(unquote(value), schema.Type == "integer")
	case "boolean":
		if word := strings.ToLower(string(unquote(value))); word == "true" || word == "false" {
			return json.RawMessage(word), nil
		}
		return nil, errors.New("must be true or false")
	case "array":
		return conformList(value, schema.Items)
	case "object":
		return conformMap(unquote(value), schema.AdditionalProperties)
	}
	return value, nil
}

// conformText takes a number or a boolean as it was written.
func conformText(value json.RawMessage) (json.RawMessage, error) {
	switch value[0] {
	case '"':
		return value, nil
	case '{', '[', 'n':
		return nil, errors.New("must be a string")
	}
	return json.Marshal(string(value))
}

func conformNumber(value json.RawMessage, whole bool) (json.RawMessage, error) {
	const maxExact = 1 << 53
	n, err := strconv.ParseFloat(string(value), 64)
	switch {
	case err != nil, !json.Valid(value):
		return nil, errors.New("must be a number")
	case !whole:
		return value, nil
	case n != math.Trunc(n), math.Abs(n) > maxExact:
		return nil, errors.New("must be a whole number of up to 15 digits")
	}
	return strconv.AppendInt(nil, int64(n), 10), nil
}

// conformList takes a string for a list of one, unless it could as well be several.
func conformList(value json.RawMessage, item *jsonschema.Schema) (json.RawMessage, error) {
	var items []json.RawMessage
	switch text := unquote(value); {
	case bytes.HasPrefix(text, []byte("[")) && json.Unmarshal(text, &items) == nil:
	case value[0] != '"', len(text) == 0, text[0] == '[', bytes.ContainsFunc(text, separates):
		return nil, errors.New(`must be a list with one item for each, such as ["a", "b"]`)
	default:
		only, err := json.Marshal(string(text))
		if err != nil {
			return nil, err
		}
		items = append(items, only)
	}
	for i := range items {
		canonical, err := conform(items[i], item)
		if err != nil {
			return nil, fmt.Errorf("each item %w", err)
		}
		items[i] = canonical
	}
	return json.Marshal(items)
}

func separates(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }

func conformMap(value json.RawMessage, member *jsonschema.Schema) (json.RawMessage, error) {
	var members map[string]json.RawMessage
	if json.Unmarshal(value, &members) != nil {
		return nil, errors.New("must be an object")
	}
	for key := range members {
		canonical, err := conform(members[key], member)
		if err != nil {
			return nil, fmt.Errorf("each value %w", err)
		}
		members[key] = canonical
	}
	return json.Marshal(members)
}
