package config

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goccy/go-yaml/token"

	"github.com/sandyard-project/sandyard/internal/common/duration"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// YAML returns the configuration in effect, as a file that means the same
// wherever it is kept. A default limit appears as a comment, since writing it as
// a key would make strict insist on it.
func (c *Config) YAML() []byte {
	profiles := &node{kind: kindMapping}
	for _, name := range slices.Sorted(maps.Keys(c.Profiles)) {
		profiles.add(name, c.Profiles[name].encode())
	}
	root := encode(reflect.ValueOf(c))
	root.add("profiles", profiles)
	var out bytes.Buffer
	root.writeBlock(&out, "")
	return out.Bytes()
}

// Digest is the same for two profiles that mean the same, however they are written.
func (p *Profile) Digest() string {
	var out bytes.Buffer
	p.encode().writeBlock(&out, "")
	return fmt.Sprintf("%.6x", sha256.Sum256(out.Bytes()))
}

func (p *Profile) encode() *node {
	policy := encode(reflect.ValueOf(policyKeysOf(p.Policy)))
	for _, limit := range []wire.Limit{wire.LimitMemory, wire.LimitPids, wire.LimitNetwork} {
		if e := policy.find(string(limit)); e != nil && !slices.Contains(p.Policy.Set, limit) && e.value.text != string(EgressAllow) {
			e.remark = "by default, where the provider can enforce it"
		}
	}
	if p.config.root.child("profiles").child(p.Name).child("policy").child("background_timeout") == nil {
		// The digests of released workers leave its default out.
		policy = policy.filter(func(key string) bool { return key != "background_timeout" })
	}
	n := encode(reflect.ValueOf(p))
	n.add("policy", policy)
	if p.block != nil {
		block := encode(reflect.ValueOf(p.Backend))
		own := p.block.filter(func(key string) bool { return !slices.Contains(backendKeys, key) })
		block.entries = append(block.entries, own.entries...)
		n.add(p.Type, block)
	}
	return n
}

func (n *node) add(key string, value *node) {
	n.entries = append(n.entries, entry{key: key, value: value})
}

// encode is the reverse of decode. It leaves out fields that are zero, but for
// booleans, whose default may be true.
func encode(v reflect.Value) *node {
	v = reflect.Indirect(v)
	n := &node{kind: kindFor(v.Type())}
	switch {
	case v.Type() == durationType:
		n.text = duration.Format(time.Duration(v.Int()))
	case v.Kind() == reflect.String:
		n.text, n.typed = v.String(), v.String()
	case n.kind == kindScalar:
		n.text = fmt.Sprint(v.Interface())
	case n.kind == kindList:
		for i := range v.Len() {
			n.add(itemName(i), encode(v.Index(i)))
		}
	case v.Kind() == reflect.Map:
		for key, value := range v.Seq2() {
			n.add(key.String(), encode(value))
		}
		slices.SortFunc(n.entries, func(a, b entry) int { return strings.Compare(a.key, b.key) })
	default:
		for _, f := range fieldsOf(v.Type()) {
			if value := v.FieldByIndex(f.index); !value.IsZero() || value.Kind() == reflect.Bool {
				n.add(f.key, encode(value))
			}
		}
	}
	return n
}

// writeBlock writes a mapping with a key on each line.
func (n *node) writeBlock(out *bytes.Buffer, indent string) {
	for _, e := range n.entries {
		switch {
		case e.remark != "":
			fmt.Fprintf(out, "%s# %s: %s (%s)\n", indent, e.key, e.value.flow(), e.remark)
		case e.value.kind == kindMapping && len(e.value.entries) > 0:
			fmt.Fprintf(out, "%s%s:\n", indent, quote(e.key))
			e.value.writeBlock(out, indent+"  ")
		default:
			fmt.Fprintf(out, "%s%s: %s\n", indent, quote(e.key), e.value.flow())
		}
	}
}

// flow returns n on one line.
func (n *node) flow() string {
	parts := make([]string, len(n.entries))
	for i, e := range n.entries {
		if parts[i] = e.value.flow(); n.kind == kindMapping {
			parts[i] = quote(e.key) + ": " + parts[i]
		}
	}
	switch _, isString := n.typed.(string); {
	case n.kind == kindNull:
		return "null"
	case n.kind == kindList:
		return "[" + strings.Join(parts, ", ") + "]"
	case n.kind == kindMapping:
		return "{" + strings.Join(parts, ", ") + "}"
	case isString, strings.Contains(n.text, ":"):
		return quote(n.text)
	}
	return n.text
}

var plainText = regexp.MustCompile(`^[A-Za-z/_][\w./-]*$`)

// quote writes a string so that YAML reads it as one. Go's escapes are all YAML's too.
func quote(s string) string {
	if plainText.MatchString(s) && !token.IsNeedQuoted(s) {
		return s
	}
	return strconv.Quote(s)
}
