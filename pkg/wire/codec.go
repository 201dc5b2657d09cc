package wire

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// Marshal encodes a struct of booleans, numbers, strings, bytes, slices,
// map[string]string and further such structs, none embedded. Equal values give
// equal bytes. It panics on a type that cannot be encoded.
func Marshal(v any) []byte {
	var buf bytes.Buffer
	enc := msgpack.GetEncoder()
	defer msgpack.PutEncoder(enc)
	enc.Reset(&buf)
	enc.SetSortMapKeys(true)
	enc.UseCompactInts(true)
	if err := enc.Encode(v); err != nil {
		panic(fmt.Sprintf("wire: encode %T: %v", v, err))
	}
	return buf.Bytes()
}

// Unmarshal decodes untrusted data into the struct that v points to, ignoring
// unknown fields. The memory that it uses is proportional to len(data).
func Unmarshal(data []byte, v any) error { return unmarshal(data, v, false) }

// unmarshal, when strict, also refuses unknown fields, nil and broken UTF-8.
func unmarshal(data []byte, v any, strict bool) error {
	if err := scan(data, reflect.TypeOf(v), strict); err != nil {
		return err
	}
	return msgpack.Unmarshal(data, v)
}

var fieldCache sync.Map // reflect.Type to map[string]reflect.Type

// memberType returns the type of what a map or a struct holds under a key on the wire, or nil if there is none.
func memberType(t reflect.Type, key []byte) reflect.Type {
	switch {
	case t == nil:
		return nil
	case t.Kind() == reflect.Map:
		return t.Elem()
	}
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
	return fields[string(key)]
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
