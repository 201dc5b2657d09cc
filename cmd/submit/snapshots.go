package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"time"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/internal/common/display"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

type snapshotCommand struct {
	Create snapshotCreateCommand `cmd:"" help:"Store a session's files, and print the snapshot's id. It holds no process." example:"snapshot create --session analysis --name prepared --keep 30d"`
	List   snapshotListCommand   `cmd:"" help:"List the snapshots that you can start from." example:"snapshot list --json"`
	Rm     snapshotRmCommand     `cmd:"" help:"Remove snapshots. The sessions made from them keep their files." example:"snapshot rm prepared"`
	Prune  snapshotPruneCommand  `cmd:"" help:"Remove your snapshots that have neither a name nor a time to keep, and print their ids." example:"snapshot prune --cache"`
	Export snapshotExportCommand `cmd:"" help:"Write a snapshot as a tar of an OCI image layout, which Docker can load." example:"snapshot export prepared prepared.tar"`
	Import snapshotImportCommand `cmd:"" help:"Make a snapshot of such a tar, and print its id." example:"snapshot import prepared.tar --name prepared"`
}

// saveFlags say how a new snapshot is kept.
type saveFlags struct {
	Name   string       `placeholder:"NAME" help:"A name for the snapshot. An older one that has it keeps only its id."`
	Shared bool         `help:"Let all of this agent's users start from it."`
	Keep   api.Duration `placeholder:"30d" help:"Remove it after this long. Otherwise it lasts until it is removed."`
}

func (f *saveFlags) save() wire.SnapshotOptions {
	return wire.SnapshotOptions{Name: f.Name, Shared: f.Shared, Keep: wire.MillisOf(time.Duration(f.Keep))}
}

// storeFlags are those of a request that uses no sandbox.
type storeFlags struct {
	Session string `placeholder:"NAME" help:"Wait for this session's earlier requests."`
	turnFlags
}

func (f *storeFlags) options() client.Options { return f.optionsFor(f.Session) }

type snapshotArg struct {
	Snapshot string `arg:"" help:"Its id or name."`
}

type snapshotCreateCommand struct {
	saveFlags
	requestFlags
}

func (c *snapshotCreateCommand) Run(a *app) error {
	return a.do(client.CreateSnapshot(c.save()), c.options())
}

type snapshotListCommand struct {
	scopeFlags
	jsonFlag
}

func (c *snapshotListCommand) Run(a *app, fleet *client.Client) error {
	snapshots, err := fleet.Snapshots(client.Options{User: c.User}).List(context.Background())
	if err != nil {
		return err
	}
	if a.json {
		return printJSON(snapshots)
	}
	when := func(at wire.Instant) string {
		if at == 0 {
			return "never"
		}
		return at.Time().Local().Format(time.DateTime)
	}
	table := [][]string{{"ID", "NAME", "SESSION", "SIZE", "SHARED", "CREATED", "EXPIRES"}}
	for _, s := range snapshots {
		shared := "no"
		if s.Shared {
			shared = "yes"
		}
		table = append(table, []string{s.ID, cmp.Or(s.Name, "-"), cmp.Or(s.Session, "-"), display.Bytes(s.Bytes), shared, when(s.Created), when(s.Expires)})
	}
	return display.Table(streams.stdout, table)
}

type snapshotRmCommand struct {
	Snapshots []string `arg:"" name:"snapshot" help:"Their ids or names."`
	storeFlags
}

func (c *snapshotRmCommand) Run(a *app) error {
	a.knowsSnapshot = true
	return doEach(a, client.RemoveSnapshot, c.Snapshots, c.options())
}

type snapshotPruneCommand struct {
	Cache bool `help:"Remove the cache of your builds too."`
	scopeFlags
	jsonFlag
}

func (c *snapshotPruneCommand) Run(a *app, fleet *client.Client) error {
	removed, err := fleet.Snapshots(client.Options{Profile: c.Profile, User: c.User, Groups: c.Group}).Prune(traced(context.Background()), c.Cache)
	if a.json {
		if err != nil {
			return err
		}
		return printJSON(removed)
	}
	for _, s := range removed {
		fmt.Fprintln(streams.stdout, s.ID)
	}
	return err
}

type snapshotExportCommand struct {
	snapshotArg
	File pathArg `arg:"" help:"The file to write, whole or not at all, or - for stdout."`
	storeFlags
}

func (c *snapshotExportCommand) Run(a *app) error {
	a.knowsSnapshot = true
	switch {
	case c.File != "-":
		return a.do(client.Export(c.Snapshot, string(c.File)), c.options())
	case c.JSON:
		return errors.New("stdout cannot have both the tar and the result of --json; name a file")
	case streams.stdout.filter != nil:
		return errors.New("stdout is a terminal, which cannot show a tar; name a file, or pipe it to a program")
	}
	return a.do(client.ReadExport(c.Snapshot), c.options())
}

type snapshotImportCommand struct {
	File pathArg `arg:"" help:"The tar, or - for stdin."`
	saveFlags
	storeFlags
}

func (c *snapshotImportCommand) Run(a *app) error {
	if c.File != "-" {
		return a.do(client.Import(string(c.File), c.save()), c.options())
	}
	return withStdin(func(tar *io.SectionReader) error { return a.do(client.ImportFrom(tar, c.save()), c.options()) })
}

type forkCommand struct {
	Session string   `arg:"" help:"The session to copy. It goes on as it was."`
	New     []string `arg:"" help:"The names of the new sessions."`
	saveFlags
	mountFlag
	turnFlags
}

func (c *forkCommand) Run(a *app, fleet *client.Client) error {
	if c.Session == "" { // which the client would take for the default one
		return errors.New("the session's name is empty")
	}
	ctx, stop := signal.NotifyContext(traced(context.Background()), stopSignals()...)
	defer stop()
	o := c.optionsFor(c.Session)
	o.Mounts, o.Progress = api.WireMounts(c.Mount), say
	fork := api.Caller{Client: fleet}.Call(&api.Request{Op: wire.OpFork, Into: c.New, Name: c.Name, Shared: c.Shared, Keep: c.Keep})
	a.report(fork(ctx, o))
	return nil
}

type restoreCommand struct {
	snapshotArg
	requestFlags
}

func (c *restoreCommand) Run(a *app) error { return a.do(client.Restore(c.Snapshot), c.options()) }
