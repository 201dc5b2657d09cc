package standin

import (
	"errors"
	"fmt"
	"strings"
	"sync"
)

// ErrNoRedirect says that a sandbox has to do without stand-ins.
var ErrNoRedirect = errors.New("the kernel refused the sandbox's nftables rules")

// Redirect has the kernel send connections to Range, and queries to ResolverAddress, to ListenAddress. The network
// namespace must be a sandbox's own. The first call needs CAP_NET_ADMIN. Later ones wait for it, and return its outcome.
var Redirect = sync.OnceValue(func() error {
	if err := addRules(); err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n") // the rest follows from it
		return fmt.Errorf("%w: %s", ErrNoRedirect, cause)
	}
	return nil
})
