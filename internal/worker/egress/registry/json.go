package registry

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
)

// An object is one level of a JSON object. Its values are slices of the
// text, where encoding/json would copy and check it at each level.
type object map[string][]byte

// parseDocument checks all of data, as the other functions here require.
func parseDocument(data []byte) (object, error) {
	data = bytes.TrimSpace(data)
	if !json.Valid(data) || data[0] != '{' {
		return nil, errNotObject
	}
	return parseObject(data)
}

// parseObject takes any other kind of value for an empty object. Of two equal
// keys the last counts, as it does for clients.
func parseObject(value []byte) (object, error) {
	parts, err := split(value, '{', 2*maxEntries)
	o := make(object, len(parts)/2)
	for pair := range slices.Chunk(parts, 2) {
		o[parseString(pair[0])] = pair[1]
	}
	return o, err
}

// parseArray takes any other kind of value for an empty array.
func parseArray(value []byte) ([][]byte, error) { return split(value, '[', maxEntries) }

// parseString takes any other kind of value for an empty string.
func parseString(value []byte) string {
	var s string
	_ = json.Unmarshal(value, &s)
	return s
}

// split returns what lies between a container's own commas and colons.
func split(value []byte, opener byte, limit int) ([][]byte, error) {
	if len(value) == 0 || value[0] != opener {
		return nil, nil
	}
	var parts [][]byte
	start, depth, quoted := 1, 0, false
	for i := 1; i < len(value); i++ {
		switch c := value[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case depth == 0 && (c == ',' || c == ':' || i == len(value)-1):
			if part := bytes.TrimSpace(value[start:i]); len(part) > 0 {
				parts = append(parts, part)
			}
			start = i + 1
			if len(parts) > limit {
				return nil, errTooManyEntries
			}
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
	return parts, nil
}

func (o object) encode() []byte {
	size := len("{}")
	for key, value := range o {
		size += len(key) + len(value) + len(`"":,`)
	}
	data := append(make([]byte, 0, size), '{')
	for i, key := range slices.Sorted(maps.Keys(o)) {
		if i > 0 {
			data = append(data, ',')
		}
		data = append(append(append(data, encodeString(key)...), ':'), o[key]...)
	}
	return append(data, '}')
}

func encodeString(s string) []byte {
	data, _ := json.Marshal(s) // strings always encode
	return data
}
