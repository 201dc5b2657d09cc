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

// BuildBase fails likewise.
func BuildBase(base *Plan) error {
	_, err := Enter(base, 0)
	return err
}

// PreferForOOM does nothing.
func PreferForOOM(int) {}

// Harden fails: containers are Linux.
func Harden(family process.Family) (*process.Supervisor, error) { return Enter(nil, family) }

// RefuseTracing does nothing here.
func RefuseTracing() error { return nil }

// MemoryKills sees none here.
func MemoryKills() int64 { return 0 }
