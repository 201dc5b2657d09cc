//go:build !linux

package local

import (
	"context"
	"errors"

	"github.com/sandyard-project/sandyard/pkg/providers"
)

// New is the providers.Factory of the type local. It works only on Linux.
func New(context.Context, providers.Settings) (providers.Provider, error) {
	return nil, errors.New("the local provider needs Linux; set the profile's type to docker, or to subprocess, which isolates nothing")
}
