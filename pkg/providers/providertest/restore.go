package providertest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// restoredQueue puts the queue back to a time before jobs and owners that the sandbox remembers.
func (s *suite) restoredQueue(t *testing.T) {
	fleet := s.ownFleet(t)
	box := fleet.Session(t, "default")
	data, backUp := filepath.Join(fleet.local().Path("nats"), "data"), t.TempDir()
	box.Want("echo a > f", "")
	fleet.KillWorker(t)
	must(t, os.CopyFS(backUp, os.DirFS(data)))
	for range 2 {
		box.Want("echo old", "old\n")
		fleet.KillWorker(t)
	}

	must(t, os.RemoveAll(data))
	must(t, os.CopyFS(data, os.DirFS(backUp)))
	for i := range 3 {
		box.Want(fmt.Sprint("echo ", i, " | tee -a f"), fmt.Sprintln(i))
	}
	box.Want("cat f", "a\n0\n1\n2\n")
}
