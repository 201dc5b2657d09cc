// Command custom-worker is a worker with a provider and a package rule of its
// own. It uses only Sandyard's public packages; docs/providers/custom.md explains it.
package main

import (
	"os"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/worker"
	"github.com/sandyard-project/sandyard/pkg/worker/workercli"
)

func main() {
	os.Exit(workercli.Main(os.Args[1:], worker.Plugins{
		Providers: map[string]providers.Factory{"prepared": newPrepared},
		Rules:     map[string]guard.Rule{"pinned": pinned},
	}))
}
