// Package workercli is the command line of the worker program. A main of your
// own passes it plugins, and is then a worker in every way.
package workercli

import (
	"github.com/sandyard-project/sandyard/internal/worker/command"
	"github.com/sandyard-project/sandyard/pkg/worker"
)

// Main runs the command that args name, and returns the exit status.
func Main(args []string, plugins worker.Plugins) int { return command.Main(args, plugins) }
