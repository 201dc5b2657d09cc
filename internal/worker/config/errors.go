package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Errorf returns an error that names the file, a key such as {"profiles",
// "default", "type"}, and the key's line. If the file lacks the key, the line is
// that of the nearest key that encloses it. A list's entry is written "[0]".
func (c *Config) Errorf(key []string, format string, args ...any) error {
	_, line := lookup(c.root, key...)
	return c.errorAt(line, key, format, args...)
}

func (c *Config) errorAt(line int, key keyPath, format string, args ...any) error {
	where := c.name()
	if c.Path != "" {
		where += ":" + strconv.Itoa(line)
	}
	if len(key) > 0 {
		where += ": " + key.String()
	}
	return fmt.Errorf("%s: %w", where, fmt.Errorf(format, args...))
}

func (c *Config) name() string { return cmp.Or(c.Path, "the built-in configuration") }

// A keyPath leads from the top of the file to a value.
type keyPath []string

func (k keyPath) child(names ...string) keyPath { return slices.Concat(k, names) }

func (k keyPath) item(i int) keyPath { return k.child(itemName(i)) }

func itemName(i int) string { return "[" + strconv.Itoa(i) + "]" }

func (k keyPath) String() string {
	var b strings.Builder
	for i, name := range k {
		if i > 0 && !strings.HasPrefix(name, "[") {
			b.WriteByte('.')
		}
		// Escaped, an invisible character in a key can be seen.
		quoted := strconv.QuoteToASCII(name)
		b.WriteString(quoted[1 : len(quoted)-1])
	}
	return b.String()
}

// nearest returns the first of the known names that is fewest edits from name.
func nearest(name string, known []string) string {
	name = strings.ToLower(name)
	cost := func(k string) int {
		if strings.HasPrefix(k, name) { // "memory" is nearer to "memory_mb" than its length says
			return min(1, len(k)-len(name))
		}
		return levenshtein.ComputeDistance(name, k)
	}
	return slices.MinFunc(known, func(a, b string) int { return cost(a) - cost(b) })
}
