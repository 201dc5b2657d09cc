package wire

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"sync"
	"unicode/utf8"
)

// conform checks the value at the start of data against the Go type that it
// will be decoded into, and returns what follows it. The msgpack library would
// wrap integers, take nil for anything and fill a struct from an array.
//
// data has passed scan, which bounds the recursion.
func conform(data []byte, t reflect.Type, strict bool) ([]byte, error) {
	tok, data, err := nextToken(data)
	if err != nil {
		return nil, err
	}
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if tok.kind == kindNil && !strict {
		return data, nil
	}
	if want := kindOf(t); tok.kind != want {
		return nil, fmt.Errorf("is %s, not %s", tok.kind, want)
	}
	switch tok.kind {
	case kindInt:
		if !fits(tok, t) {
			return nil, errors.New("is out of range")
		}
	case kindString:
		if strict && !utf8.Valid(tok.bytes) {
			return nil, errors.New("is not UTF-8")
		}
	case kindBinary:
		if t.Kind() == reflect.Array && len(tok.bytes) != t.Len() {
			return nil, fmt.Errorf("has %d bytes, not %d", len(tok.bytes), t.Len())
		}
	case kindArray:
		for range tok.count {
			if data, err = conform(data, t.Elem(), strict); err != nil {
				return nil, err
			}
		}
	case kindMap:
		return conformMap(data, tok.count, t, strict)
	case kindNil, kindBool, kindFloat:
	}
	return data, nil
}

func conformMap(data []byte, pairs int, t reflect.Type, strict bool) ([]byte, error) {
	for range pairs {
		key, rest, err := nextToken(data)
		if err != nil {
			return nil, err
		}
		if t.Kind() == reflect.Map {
			if strict && !utf8.Valid(key.bytes) {
				return nil, errors.New("has a key that is not UTF-8")
			}
			if data, err = conform(rest, t.Elem(), strict); err != nil {
				return nil, err
			}
			continue
		}
		field, known := fieldsOf(t)[string(key.bytes)]
		switch {
		case known:
			data, err = conform(rest, field, strict)
		case strict:
			err = errors.New("is unknown")
		default:
			data, err = skip(rest)
		}
		if err != nil {
			return nil, fmt.Errorf("field %.40q %w", key.bytes, err)
		}
	}
	return data, nil
}

func skip(data []byte) ([]byte, error) {
	for left := 1; left > 0; left-- {
		tok, rest, err := nextToken(data)
		if err != nil {
			return nil, err
		}
		data = rest
		left += tok.count
		if tok.kind == kindMap {
			left += tok.count
		}
	}
	return data, nil
}

func kindOf(t reflect.Type) kind {
	switch k, zero := t.Kind(), reflect.Zero(t); {
	case k == reflect.Bool:
		return kindBool
	case zero.CanInt(), zero.CanUint():
		return kindInt
	case zero.CanFloat():
		return kindFloat
	case k == reflect.String:
		return kindString
	case (k == reflect.Slice || k == reflect.Array) && t.Elem().Kind() == reflect.Uint8:
		return kindBinary
	case k == reflect.Slice:
		return kindArray
	case k == reflect.Map, k == reflect.Struct:
		return kindMap
	}
	panic("wire: a message cannot hold a " + t.String())
}

func fits(tok token, t reflect.Type) bool {
	if reflect.Zero(t).CanUint() {
		return !tok.negative && !t.OverflowUint(tok.bits)
	}
	return (tok.negative || tok.bits <= math.MaxInt64) && !t.OverflowInt(int64(tok.bits))
}

var fieldCache sync.Map // reflect.Type to map[string]reflect.Type

// fieldsOf maps a struct's names on the wire to their types.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	cached, _ := fieldCache.Load(t)
	fields, ok := cached.(map[string]reflect.Type)
	if !ok {
		fields = map[string]reflect.Type{}
		for f := range t.Fields() {
			if name := wireName(f); name != "" {
				fields[name] = f.Type
			}
		}
		fieldCache.Store(t, fields)
	}
	return fields
}

func wireName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("msgpack"), ",")
	switch {
	case !f.IsExported(), name == "-":
		return ""
	case name == "":
		return f.Name
	}
	return name
}
