// Package local runs each sandbox in Linux namespaces on the worker's own
// machine, with the host's programs mounted read-only. It needs nothing
// installed, and no root.
package local

import "github.com/sandyard-project/sandyard/pkg/providers"

var _ providers.Factory = New
