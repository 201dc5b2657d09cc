// Package worker holds what a program of your own adds to a worker.
// Package workercli then gives that program the worker's whole command line.
package worker

import (
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// Plugins add to what a configuration may name.
type Plugins struct {
	// Providers are by a profile's `type`. One replaces a built-in of the same name.
	Providers map[string]providers.Factory
	// Rules are by the names in `package_rules`.
	Rules map[string]guard.Rule
}
