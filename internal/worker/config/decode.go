package config

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// A decoder fills Go values from nodes, by their yaml tags.
type decoder struct {
	config *Config
	// positive refuses a number or a duration of zero or less, which could pass for "no limit".
	positive bool
}

// section fills a struct, leaving the fields whose keys are absent as they are.
// others names keys that are known here, but that the caller reads.
func (d decoder) section(n *node, key keyPath, v reflect.Value, others ...string) error {
	if n == nil || n.kind == kindNull {
		return nil
	}
	if n.kind != kindMapping {
		return d.mismatch(n, key, v.Type())
	}
	fields := fieldsOf(v.Type())
	for _, e := range n.entries {
		if slices.Contains(others, e.key) {
			continue
		}
		i := slices.IndexFunc(fields, func(f field) bool { return f.key == e.key })
		if i < 0 {
			return d.unknown(key.child(e.key), append(keysOf(v.Type()), others...))
		}
		if err := d.decode(e.value, key.child(e.key), v.FieldByIndex(fields[i].index)); err != nil {
			return err
		}
	}
	return nil
}

func (d decoder) decode(n *node, key keyPath, v reflect.Value) error {
	t := v.Type()
	switch {
	case t.Kind() == reflect.Interface && t.NumMethod() == 0:
		if n.kind != kindNull {
			v.Set(reflect.ValueOf(n.untyped()))
		}
		return nil
	case t.Kind() == reflect.Struct && kindFor(t) == kindMapping:
		return d.section(n, key, v)
	case t.Kind() == reflect.Pointer && n.kind != kindNull:
		if v.IsNil() {
			v.Set(reflect.New(t.Elem()))
		}
		return d.decode(n, key, v.Elem())
	case n.kind != kindFor(t):
		return d.mismatch(n, key, t)
	case n.kind == kindScalar:
		if err := setScalar(v, n.text, d.positive); err != nil {
			return d.config.Errorf(key, "%w", err)
		}
		return nil
	case n.kind == kindList:
		v.Set(reflect.MakeSlice(t, len(n.entries), len(n.entries)))
		for i, e := range n.entries {
			if err := d.decode(e.value, key.item(i), v.Index(i)); err != nil {
				return err
			}
		}
		return nil
	}
	return d.decodeMap(n, key, v)
}

func (d decoder) decodeMap(n *node, key keyPath, v reflect.Value) error {
	v.Set(reflect.MakeMap(v.Type()))
	for _, e := range n.entries {
		name, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := setScalar(name, e.key, false); err != nil {
			return d.config.Errorf(key.child(e.key), "%w", err)
		}
		if err := d.decode(e.value, key.child(e.key), value); err != nil {
			return err
		}
		v.SetMapIndex(name, value)
	}
	return nil
}

// untyped returns n as the maps, slices and scalars that a field of type any takes.
func (n *node) untyped() any {
	switch n.kind { //nolint:exhaustive // the default is right for any other
	case kindMapping:
		m := map[string]any{}
		for _, e := range n.entries {
			m[e.key] = e.value.untyped()
		}
		return m
	case kindList:
		list := make([]any, len(n.entries))
		for i, e := range n.entries {
			list[i] = e.value.untyped()
		}
		return list
	default:
		return n.typed
	}
}

func (d decoder) unknown(key keyPath, known []string) error {
	return d.config.Errorf(key, "unknown key; the nearest known key is %q", nearest(key[len(key)-1], known))
}

// mismatch says what to write in place of n.
func (d decoder) mismatch(n *node, key keyPath, t reflect.Type) error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	want := kindFor(t)
	switch {
	case n.kind == kindScalar && want == kindList:
		return d.config.Errorf(key, "must be a list; write [%.40s]", n.text)
	case n.kind != kindNull:
		return d.config.Errorf(key, "must be %s, not %s", want, n.kind)
	}
	write := "a value"
	switch {
	case want == kindList:
		write = "a list, or [] for an empty one"
	case t.Kind() == reflect.Map:
		write = "its entries, or {} for none"
	case want == kindMapping:
		write = fmt.Sprintf("its keys, or \"%s: {}\" for the defaults", key[len(key)-1])
	}
	return d.config.Errorf(key, "has no value; write %s, or remove it", write)
}

// kindFor returns the kind of node that a type is read from.
func kindFor(t reflect.Type) kind {
	switch k := t.Kind(); {
	case k == reflect.Pointer:
		return kindFor(t.Elem())
	case reflect.PointerTo(t).Implements(textUnmarshaler):
		return kindScalar
	case k == reflect.Struct, k == reflect.Map:
		return kindMapping
	case k == reflect.Slice:
		return kindList
	}
	return kindScalar
}

type field struct {
	key   string
	index []int
}

// fieldsOf lists a struct's keys in order, with those of its inline fields.
func fieldsOf(t reflect.Type) []field {
	var fields []field
	for f := range t.Fields() {
		key, options, _ := strings.Cut(f.Tag.Get("yaml"), ",")
		switch {
		case strings.Contains(options, "inline") && f.Type.Kind() == reflect.Struct:
			for _, inner := range fieldsOf(f.Type) {
				fields = append(fields, field{inner.key, slices.Concat(f.Index, inner.index)})
			}
		case f.IsExported() && key != "-":
			fields = append(fields, field{cmp.Or(key, strings.ToLower(f.Name)), f.Index})
		}
	}
	return fields
}

func keysOf(t reflect.Type) []string {
	var keys []string
	for _, f := range fieldsOf(t) {
		keys = append(keys, f.key)
	}
	return keys
}
