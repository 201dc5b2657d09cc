package main

import (
	"strings"

	"github.com/sandyard-project/sandyard/pkg/guard"
)

// pinned permits a Python package only at one exact version.
func pinned(spec guard.Spec) bool {
	return strings.Contains(spec.Text, "==") && !strings.Contains(spec.Text, "*")
}
