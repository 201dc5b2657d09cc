package providertest

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// damagedLayer spoils the upper of two layers, so that a sandbox with only the lower one would show.
func damagedLayer(s *suite, t *testing.T) {
	fleet := s.ownFleet(t)
	source := fleet.Session(t, "default")
	source.Want("echo 1 > lower", "")
	first := source.Snapshot()

	agent, err := creds.Load(fleet.local().AgentCredentials(), wire.RoleAgent)
	must(t, err)
	worker, err := creds.Load(fleet.local().WorkerCredentials(), wire.RoleWorker)
	must(t, err)
	conn, err := queue.Dial(queue.DialOptions{Credentials: worker, Dial: fleet.local().Dial})
	must(t, err)
	defer conn.Close()
	blobs, tenant := queue.NewBlobs(conn), agent.Record.Tenant
	sound, err := blobs.List(t.Context(), tenant)
	must(t, err)
	source.Want("echo 2 > upper", "")
	second := source.Snapshot()
	all, err := blobs.List(t.Context(), tenant)
	must(t, err)
	for _, key := range slices.DeleteFunc(all, func(key string) bool { return slices.Contains(sound, key) }) {
		const noise = "not a layer"
		must(t, blobs.Delete(t.Context(), tenant, key))
		must(t, blobs.Put(t.Context(), tenant, key, strings.NewReader(noise), int64(len(noise))))
	}

	fork := fleet.Session(t, "default")
	for range 2 { // the first try must leave nothing that passes for a sandbox
		r := fork.Do(client.Command("cat lower upper"), client.Options{From: second})
		cached := r.Error == nil && r.ExitCode == 0 && string(r.Stdout) == "1\n2\n" // the node that made the layer may have a sound copy
		if !cached && (r.Error == nil || !strings.Contains(r.Error.Message, "damaged")) {
			t.Fatalf("got %s\nwant all of the files, or an error that says that the snapshot is damaged", describe(r))
		}
	}
	fleet.From(t, "default", first).Want("ls", "lower\n")
}
