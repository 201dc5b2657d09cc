// Package recode writes a stored record again without losing the fields that a newer build has added to it.
package recode

import (
	"bytes"
	"reflect"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Marshal is wire.Marshal for a record that replaces stored, which may be empty. It keeps the fields that T lacks,
// at any depth. Those of a nested part go when the part does, and those of a list's element when the element changes.
func Marshal[T any](stored []byte, next T) []byte {
	data := wire.Marshal(next)
	var old T
	if wire.Unmarshal(stored, &old) != nil {
		return data
	}
	known := wire.Marshal(old)
	if bytes.Equal(known, stored) {
		return data
	}
	return wire.Marshal(merge(decode(stored), decode(known), decode(data)))
}

// decode takes only what wire has checked or written.
func decode(data []byte) (v any) {
	_ = msgpack.Unmarshal(data, &v)
	return v
}

// merge adds to next whatever stored has and known, which is this build's reading of it, has not.
func merge(stored, known, next any) any {
	switch next := next.(type) {
	case map[string]any:
		stored, _ := stored.(map[string]any)
		known, _ := known.(map[string]any)
		for name, value := range stored {
			old, isKnown := known[name]
			if current, isSet := next[name]; isSet {
				next[name] = merge(value, old, current)
			} else if !isKnown {
				next[name] = value
			}
		}
	case []any:
		stored, _ := stored.([]any)
		known, _ := known.([]any)
		for i, element := range next {
			if at := slices.IndexFunc(known, func(old any) bool { return reflect.DeepEqual(old, element) }); at >= 0 && at < len(stored) {
				next[i] = stored[at]
			}
		}
	}
	return next
}
