//go:build cgo

package main

import (
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
)

// A plain go install links with cgo wherever there is a C compiler. The library
// takes over a signal, so it is imported here and not where a worker would get it.
func init() { confine.OnAllThreads = psx.Syscall3 }
