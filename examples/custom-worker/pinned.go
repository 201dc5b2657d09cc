package main

import (
	"strings"

	"github.com/sandyard-project/sandyard/pkg/guard"
)

// pinned permits a Python package only at one exact version.
func pinned(spec guard.Spec) bool {
	if !strings.Contains(spec.Text, "==") || strings.Contains(spec.Text, "*") {
		return spec.Refuse("name one exact version, as in requests==2.32.3")
	}
	return true
}
