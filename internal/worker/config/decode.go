package config

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"

	"github.com/sandyard-project/sandyard/internal/common/duration"
)

// A decoder checks a part of the file against a Go type, and has go-yaml decode it. Left to itself, go-yaml
// would skip a key with no value, cut 1.5 to 1, turn the text 010 into "8", and give some errors no line.
type decoder struct {
	config *Config
	// positive refuses a number or a duration of zero or less, which could pass for "no limit".
	positive bool
}

// decode fills what into points to from the value under key. Fields whose keys are absent keep their values.
// others names keys that are known there, but that the caller reads.
func (d decoder) decode(key keyPath, into any, others ...string) error {
	n := d.config.at(key)
	if n == nil {
		return nil
	}
	n, err := d.check(n, key, reflect.TypeOf(into).Elem(), others)
	if err != nil {
		return err
	}
	if err := yaml.NodeToValue(n, into, yaml.Strict()); err != nil {
		return d.config.Errorf(key, "%s", yaml.FormatError(err, false, false))
	}
	return nil
}

// check returns a copy of n that go-yaml can read into a t in only one way.
func (d decoder) check(n ast.Node, key keyPath, t reflect.Type, others []string) (ast.Node, error) {
	have, want := kindOf(n), kindFor(t)
	switch {
	case t.Kind() == reflect.Interface && t.NumMethod() == 0:
		return n, nil
	case t.Kind() == reflect.Pointer && have != kindNull:
		return d.check(n, key, t.Elem(), nil)
	case t.Kind() == reflect.Struct && have == kindNull && want == kindMapping: // a section with no keys
	case t == reflect.TypeFor[URLs]() && have == kindScalar:
		value, err := d.check(n, key, t.Elem(), nil)
		list := ast.Sequence(n.GetToken(), false)
		list.Values = append(list.Values, value)
		return list, err
	case have != want:
		return nil, d.config.Errorf(key, "%s", mismatch(n, key, want))
	case want == kindScalar:
		value, err := d.scalar(n, t)
		if err != nil {
			return nil, d.config.Errorf(key, "%w", err)
		}
		return value, nil
	}
	list, mapping, fields := ast.Sequence(n.GetToken(), false), ast.Mapping(n.GetToken(), false), fieldsOf(t)
	for name, value := range entries(n) {
		at := key.child(textOf(name))
		field, known := fields[textOf(name)]
		switch {
		case slices.Contains(others, textOf(name)):
			continue
		case strings.ContainsRune(textOf(name), 0):
			return nil, d.config.Errorf(at, "holds a NUL")
		case t.Kind() != reflect.Struct:
			field = t.Elem()
		case !known:
			return nil, d.config.Errorf(at, "unknown key; the nearest known key is %q", nearest(textOf(name), append(keysOf(t), others...)))
		}
		value, err := d.check(value, at, field, nil)
		if err != nil {
			return nil, err
		}
		list.Values, mapping.Values = append(list.Values, value), append(mapping.Values, ast.MappingValue(n.GetToken(), name, value))
	}
	if want == kindList {
		return list, nil
	}
	return mapping, nil
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

// scalar reads n's text as t asks, whatever YAML would make of it: a string keeps "1.10", and a number may be in quotes.
func (d decoder) scalar(n ast.Node, t reflect.Type) (ast.Node, error) {
	text, v := textOf(n), reflect.New(t).Elem()
	if u, ok := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr()); ok {
		return textNode(text, n), u.UnmarshalText([]byte(text))
	}
	number, err := strconv.ParseFloat(text, 64)
	switch {
	case strings.ContainsRune(text, 0):
		return nil, errors.New("holds a NUL")
	case t.Kind() == reflect.String:
		return textNode(text, n), nil
	case t.Kind() == reflect.Bool:
		if value, ok := booleans[strings.ToLower(text)]; ok {
			return yaml.ValueToNode(value)
		}
		return nil, fmt.Errorf("%.40q is neither true nor false", text)
	case t == reflect.TypeFor[time.Duration]():
		length, err := duration.Parse(text)
		return textNode(length.String(), n), cmp.Or(err, d.checkSign(text, float64(length)))
	case v.CanInt(), v.CanUint():
		whole, err := strconv.ParseInt(text, 10, 64)
		if err != nil || v.CanInt() && v.OverflowInt(whole) || v.CanUint() && (whole < 0 || v.OverflowUint(uint64(whole))) {
			return nil, fmt.Errorf("%.40q is not a whole number in range; write digits, with no unit", text)
		}
		value, err := yaml.ValueToNode(whole)
		return value, cmp.Or(err, d.checkSign(text, number))
	case err != nil || math.IsNaN(number) || math.IsInf(number, 0):
		return nil, fmt.Errorf("%.40q is not a number; write one such as 2 or 0.5", text)
	}
	return textNode(text, n), d.checkSign(text, number)
}

func (d decoder) checkSign(text string, value float64) error {
	if d.positive && value <= 0 {
		return fmt.Errorf("is %.40s; write a value above zero, or remove the key for its default", text)
	}
	return nil
}

// A kind is the shape of a value, in the words of an error.
type kind string

const (
	kindNull    kind = "nothing"
	kindScalar  kind = "a single value"
	kindList    kind = "a list"
	kindMapping kind = "a mapping"
)

func kindOf(n ast.Node) kind {
	switch n.(type) {
	case nil, *ast.NullNode:
		return kindNull
	case *ast.SequenceNode:
		return kindList
	case *ast.MappingNode:
		return kindMapping
	}
	return kindScalar
}

// kindFor returns the kind of value that a type is read from.
func kindFor(t reflect.Type) kind {
	switch k := t.Kind(); {
	case k == reflect.Pointer:
		return kindFor(t.Elem())
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return kindScalar
	case k == reflect.Struct, k == reflect.Map:
		return kindMapping
	case k == reflect.Slice:
		return kindList
	}
	return kindScalar
}

// mismatch says what to write in place of n.
func mismatch(n ast.Node, key keyPath, want kind) string {
	switch have := kindOf(n); {
	case have == kindScalar && want == kindList:
		return fmt.Sprintf("must be a list; write [%.40s]", textOf(n))
	case have != kindNull:
		return fmt.Sprintf("must be %s, not %s", want, have)
	case want == kindList:
		return "has no value; write a list, or [] for an empty one, or remove it"
	case want == kindMapping:
		return fmt.Sprintf("has no value; write its keys, or \"%s: {}\" for none of them, or remove it", key[len(key)-1])
	}
	return "has no value; write a value, or remove it"
}

// fieldsOf returns the types of a struct's fields by their keys, as go-yaml names them.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	if t.Kind() != reflect.Struct {
		return nil
	}
	fields := map[string]reflect.Type{}
	for f := range t.Fields() {
		key, options, _ := strings.Cut(cmp.Or(f.Tag.Get("yaml"), f.Tag.Get("json")), ",")
		switch {
		case strings.Contains(options, "inline"):
			maps.Copy(fields, fieldsOf(f.Type))
		case f.IsExported() && key != "-":
			fields[cmp.Or(key, strings.ToLower(f.Name))] = f.Type
		}
	}
	return fields
}

func keysOf(t reflect.Type) []string { return slices.Sorted(maps.Keys(fieldsOf(t))) }
