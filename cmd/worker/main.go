// Command worker runs agents' requests in sandboxes, as one of a fleet or as the local fleet.
package main

import (
	"os"

	"github.com/sandyard-project/sandyard/pkg/worker"
	"github.com/sandyard-project/sandyard/pkg/worker/workercli"
)

func main() { os.Exit(workercli.Main(os.Args[1:], worker.Plugins{})) }
