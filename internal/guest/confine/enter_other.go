//go:build !linux

package confine

import (
	"errors"

	"github.com/sandyard-project/sandyard/pkg/process"
)

// Enter fails: namespaces are Linux's.
func Enter(*Plan, process.Family) (*process.Supervisor, error) {
	return nil, errors.New("only Linux can confine a guest")
}

// PreferForOOM does nothing.
func PreferForOOM(int) {}
