package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// MaxRequestBytes bounds a Request as JSON.
const MaxRequestBytes = 4 << 20

// keysOf lists the keys that each operation takes, and namingKeys those that must not be empty.
var keysOf, namingKeys = readTags()

func readTags() (keysOf map[wire.Op][]string, namingKeys []string) {
	keysOf = map[wire.Op][]string{}
	for field := range reflect.TypeFor[Request]().Fields() {
		key, listed := field.Tag.Get("json"), field.Tag.Get("ops")
		onWire := cmp.Or(field.Tag.Get("wire"), key)
		if field.Tag.Get("name") != "" {
			namingKeys = append(namingKeys, key)
		}
		for _, op := range ops {
			if op.Takes(onWire) || listed == "*" || slices.Contains(strings.Fields(listed), string(op)) {
				keysOf[op] = append(keysOf[op], key)
			}
		}
	}
	return keysOf, namingKeys
}

// Decode reads one JSON object over the defaults that r holds. It is stricter than encoding/json,
// which would mend broken text, ignore the case of keys, and let the last of two equal keys win.
func (r *Request) Decode(text []byte) error {
	switch {
	case len(text) > MaxRequestBytes:
		return wire.Errorf(wire.CodeTooLarge, "the line is over the limit of %d bytes (4 MiB)", MaxRequestBytes)
	case !utf8.Valid(text), bytes.IndexByte(text, 0) >= 0: // as in UTF-16 with no byte-order mark
		return errors.New("the line is not UTF-8 text; save the file as UTF-8")
	case !bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")):
		return errors.New("the line is not a JSON object; a batch has one on each line, with no array or comment around them")
	}
	if err := json.Unmarshal(text, r); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return fmt.Errorf("%q cannot hold a JSON %s", wrong.Field, wrong.Value)
		}
		if bytes.Contains(text, []byte("}\r")) {
			return errors.New("the line ends in a carriage return alone; save the file with line feeds")
		}
		return fmt.Errorf("the line cannot be read: %w", err)
	}
	keys, known := keysOf[r.Op]
	if !known {
		return unknownOp(r.Op)
	}
	return eachKey(text, func(key string, value json.RawMessage) error {
		switch {
		case !slices.Contains(keys, key):
			return fmt.Errorf("%s does not take the key %.40q; it takes %s", r.Op, key, strings.Join(keys, ", "))
		case slices.Contains(namingKeys, key) && string(value) == `""`:
			return fmt.Errorf("%q is empty; give it a value, or leave it out", key)
		case key == "env", key == "build_args":
			return eachKey(value, func(string, json.RawMessage) error { return nil })
		}
		return nil
	})
}

// eachKey visits the members of a valid JSON object, and refuses a key that appears twice.
func eachKey(object []byte, visit func(key string, value json.RawMessage) error) error {
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, err := decoder.Token() // the brace
	for seen := map[string]bool{}; err == nil && decoder.More(); {
		token, _ := decoder.Token() // the text is known to be valid
		key, _ := token.(string)
		if seen[key] {
			return fmt.Errorf("the key %.40q appears twice", key)
		}
		seen[key] = true
		var value json.RawMessage
		err = decoder.Decode(&value)
		if err == nil {
			err = visit(key, value)
		}
	}
	return err
}
