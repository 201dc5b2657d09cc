package config

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func readFromTop(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile("../../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestLimits_HasARowForEveryNameOfALimit(t *testing.T) {
	t.Parallel()
	var declared []string
	for _, match := range regexp.MustCompile(`\bLimit += "(\w+)"`).FindAllStringSubmatch(readFromTop(t, "pkg/wire/capabilities.go"), -1) {
		declared = append(declared, match[1])
	}
	rows := append(limitKeys(), string(wire.LimitNetwork)) // a mode, which providers get as a Network
	slices.Sort(declared)
	slices.Sort(rows)
	if !slices.Equal(rows, declared) {
		t.Errorf("the table has %v, and wire declares %v", rows, declared)
	}
}

func TestLimits_ReachProvidersTheAdvertThePrintedFileAndTheDocs(t *testing.T) {
	t.Parallel()
	file, public := "profiles:\n  p:\n    policy:\n", wire.Profile{Limits: map[string]string{}}
	var lines []string
	for i, row := range limits {
		value := fmt.Sprint(i + 1)
		if row.most == 0 {
			value = "[/" + value + "]"
		}
		lines = append(lines, fmt.Sprintf("      %s: %s\n", row.name, value))
		public.Capabilities.Enforces = append(public.Capabilities.Enforces, row.name)
	}
	c, err := Parse("config.yaml", []byte(file+strings.Join(lines, "")))
	if err != nil {
		t.Fatal(err)
	}
	policy, docs := &c.Profiles["p"].Policy, readFromTop(t, "docs/configuration.md")
	policy.Advertise(&public)
	for _, filled := range []any{policy.Limits, public.Resources} {
		for field, value := range reflect.ValueOf(filled).Fields() {
			if value.IsZero() {
				t.Errorf("no row fills %T.%s", filled, field.Name)
			}
		}
	}
	for i, row := range limits {
		if !slices.Contains(policy.Set, row.name) || !strings.Contains(string(c.YAML()), lines[i]) {
			t.Errorf("%s is missing from %v or from\n%s", row.name, policy.Set, c.YAML())
		}
		if got := public.Limits[string(row.name)]; row.most != 0 && got != fmt.Sprint(i+1) {
			t.Errorf("the advert has %s = %q, want %d", row.name, got, i+1)
		}
		if !strings.Contains(docs, "`"+string(row.name)+"`") {
			t.Errorf("docs/configuration.md lacks %s", row.name)
		}
	}
}
