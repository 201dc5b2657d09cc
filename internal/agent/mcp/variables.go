package mcp

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// variables are NAME=value pairs. The schema has a list, since some models' APIs refuse an object with keys of its own choice.
type variables []string

// UnmarshalJSON also takes an object or a single pair, and a list or an object that is sent as text.
func (v *variables) UnmarshalJSON(data []byte) error {
	var text string
	var object map[string]json.RawMessage
	switch {
	case json.Unmarshal(data, &object) == nil:
		return v.addAll(object)
	case json.Unmarshal(data, (*[]string)(v)) == nil:
		return nil
	case json.Unmarshal(data, &text) != nil:
		return errNotVariables
	case json.Valid([]byte(text)) && !strings.HasPrefix(strings.TrimSpace(text), `"`): // each level of quoting would cost a copy
		return v.UnmarshalJSON([]byte(text))
	case strings.Count(text, "=") == 1 && !json.Valid([]byte(text)): // with more, it could be several
		*v = variables{text}
	case text != "":
		return errNotVariables
	}
	return nil
}

var errNotVariables = errors.New(`env must be a list such as ["NAME=value"]`)

// addAll takes a number or a boolean as it is spelt.
func (v *variables) addAll(object map[string]json.RawMessage) error {
	for name, raw := range object {
		var value string
		switch {
		case strings.Contains(name, "="), bytes.ContainsAny(raw[:1], "[{n"):
			return fmt.Errorf("the variable %.40q of env needs a name with no =, and text as its value", name)
		case json.Unmarshal(raw, &value) != nil:
			value = string(raw)
		}
		*v = append(*v, name+"="+value)
	}
	return nil
}
