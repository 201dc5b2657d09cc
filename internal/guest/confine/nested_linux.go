package confine

import (
	"fmt"

	"github.com/sandyard-project/sandyard/pkg/process"
)

// EnterNested is Enter inside a container, whose limit on threads the guest shares with its jobs.
func EnterNested(plan *Plan, family process.Family) (*process.Supervisor, error) {
	supervisor, err := Enter(plan, family)
	if err == nil {
		makeSpareThreads()
	}
	return supervisor, err
}

// Retire takes every privilege from a container's pid 1 that has started a nested guest, and has only to wait for it.
func Retire() error {
	if err := setCapabilities(capabilitySets{}); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	return installFilter(filterOptions{})
}
