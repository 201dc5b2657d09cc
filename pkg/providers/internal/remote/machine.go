// Package remote is the providers.Sandbox of a machine that takes a shell string
// and gives back text: no stdin, no exact bytes, and no promise to run it once.
//
// No request's text ever reaches that shell. Each string is one call to a small
// Python helper, which travels with it, so the machine needs only Linux and
// Python 3.8. The helper starts a job under a supervisor that outlives the call,
// and records the job's number first. So every call can be sent again, by this
// worker or the next, and then collects the job instead of running it twice.
//
// All that comes back is hostile input.
package remote

import (
	"context"
	"time"
)

// A Machine is where jobs run. Its errors are a *TransientError where another try may help.
type Machine interface {
	// Exec has a POSIX shell run a script, and returns what that printed: stdout,
	// and perhaps stderr among it. The service may end the script after limit.
	Exec(ctx context.Context, script string, limit time.Duration) ([]byte, error)
}

// An Uploader is a Machine that can be sent more than fits in a script.
type Uploader interface {
	// Upload replaces the file at an absolute path.
	Upload(ctx context.Context, path string, content []byte) error
}

// MaxPrinted bounds what a Machine needs to read of one Exec.
const MaxPrinted = 8 << 20

// Ceil returns how many whole units cover d, and at least one: the services take zero for no limit.
func Ceil(d, unit time.Duration) int { return int(max(1, (d+unit-1)/unit)) }
