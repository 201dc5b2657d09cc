package wire

import (
	"bytes"
	"fmt"
	"reflect"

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
	if err := scan(data); err != nil {
		return err
	}
	if _, err := conform(data, reflect.TypeOf(v), strict); err != nil {
		return err
	}
	return msgpack.Unmarshal(data, v)
}
