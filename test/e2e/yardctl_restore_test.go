package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestRestore_GivesANewTenantNothingOfAnEarlierOneOfItsName(t *testing.T) {
	t.Parallel()
	c, dir := rig.NewCluster(t, binDir, 1), t.TempDir()
	c.NewWorker().Start(fleetPlainConfig)
	add := func(running string) (key string) {
		key = filepath.Join(dir, "key"+running)
		c.Yardctl("tenants", "add", "globex", "--running", running).WantStatus(0)
		c.Yardctl("keys", "add", "--tenant", "globex", "--agent", "bob", "--out", key).WantStatus(0)
		return key
	}
	const command = "head -c 12 /dev/urandom | base64"
	backup := filepath.Join(dir, "backup")
	earlier := runAs(t, add("7"), "submit", "run", "--id", "one", "--", command).WantStatus(0).Stdout
	c.Yardctl("backup", backup).WantStatus(0)
	c.Yardctl("tenants", "remove", "globex").WantStatus(0)
	key := add("3")

	restore := c.Yardctl("restore", backup).WantStatus(0)
	if runAs(t, key, "submit", "run", "--id", "one", "--", command).WantStatus(0).Stdout == earlier {
		t.Error("the new tenant got the earlier one's result")
	}
	restore.WantInStderr("left out globex")
	c.Yardctl("tenants", "list", "--json").WantInStdout(`"running":3`)

	// With the name free, the earlier one comes back, however often that is asked.
	c.Yardctl("tenants", "remove", "globex").WantStatus(0)
	for range 2 {
		wantEqual(t, "the restore's warnings", c.Yardctl("restore", backup).WantStatus(0).Stderr, "")
		c.Yardctl("tenants", "list", "--json").WantInStdout(`"running":7`)
	}
}

func TestRestore_BringsBackNothingThatWasDeletedForItsAge(t *testing.T) {
	t.Parallel()
	c, backup := rig.NewCluster(t, binDir, 1), filepath.Join(t.TempDir(), "backup")
	c.NewWorker().Start(fleetPlainConfig)
	audited := func() bool { return strings.Contains(c.Yardctl("audit", "--json").WantStatus(0).Stdout, `"id":"old"`) }
	runAs(t, c.Agent(), "submit", "run", "--id", "old", "--", "true").WantStatus(0)
	testfleet.Await(t, "the audit record", audited)
	c.Yardctl("backup", backup).WantStatus(0)

	c.Yardctl("retention", "--audit", "1s", "--yes").WantStatus(0)
	testfleet.Await(t, "the audit record to go", func() bool { return !audited() })
	c.Yardctl("retention", "--audit", "30d").WantStatus(0)
	// `tenants purge` does this to results that are a day old, by when their requests have left the log.
	js, err := jetstream.New(c.NATS())
	check(t, err)
	ctx := testfleet.Context(t)
	var streams []jetstream.Stream
	for _, name := range []string{"SY_REQUESTS_default", "SY_STATE_default"} {
		stream, err := js.Stream(ctx, name)
		check(t, err)
		check(t, stream.Purge(ctx))
		streams = append(streams, stream)
	}

	c.Yardctl("restore", backup).WantStatus(0)
	wantEqual(t, "the audit record is back", audited(), false)
	for _, stream := range streams {
		info, err := stream.Info(ctx)
		check(t, err)
		wantEqual(t, "the messages in "+info.Config.Name, info.State.Msgs, 0)
	}
}
