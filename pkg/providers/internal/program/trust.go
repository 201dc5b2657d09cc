package program

import (
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// useRoots gives the guest the roots that programs must trust, and returns the variables that name its bundle.
func (s *Site) useRoots(e *providers.Egress, guest *stream.Egress) map[string]string {
	if e.Open {
		guest.Roots = e.Roots
	}
	if guest.Roots != nil || s.writableRoot() {
		guest.PublicRoots = e.PublicRoots
	}
	if guest.Roots == nil {
		return nil
	}
	env := map[string]string{
		"SYSTEM_WGETRC":                    guest.Path(stream.WgetrcFile), // built with GnuTLS, wget reads none of the others
		"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": guest.Path(stream.BundleFile), // gRPC for Python brings roots of its own
	}
	for _, name := range wire.CAVariables() {
		env[name] = guest.Path(stream.BundleFile)
	}
	return env
}
