package session_test

import (
	"reflect"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A step is a request, and the code that refuses it, if one should.
type step struct {
	request wire.ExecutionRequest
	want    wire.Code
}

// play puts all steps in the log before the worker starts, and checks their results.
func (tr *trial) play(t *testing.T, steps ...step) (results []*wire.Result) {
	t.Helper()
	first := len(tr.fleet.slots)
	for i, s := range steps {
		tr.fleet.publish(seal(strconv.Itoa(first+i), s.request))
	}
	<-tr.serve(t, tr.fleet.take(""))
	for i, s := range steps {
		result := tr.result(t, strconv.Itoa(first+i))
		if s.want == "" && result.Status != wire.StatusCompleted || s.want != "" && (result.Error == nil || result.Error.Code != s.want) {
			t.Errorf("step %d, %s: got %s with %v, want %q", i, s.request.Op, result.Status, result.Error, s.want)
		}
		results = append(results, result)
	}
	return results
}

func simulate(t *testing.T, test func(*testing.T, *trial)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		tr := &trial{guest: true}
		tr.setUp(t)
		test(t, tr)
	})
}

func runFrom(snapshot string, mounts ...wire.Mount) wire.ExecutionRequest {
	return wire.ExecutionRequest{Op: wire.OpRun, Command: "true", Snapshot: snapshot, Mounts: mounts}
}

func on(op wire.Op, snapshot string) wire.ExecutionRequest {
	return wire.ExecutionRequest{Op: op, Snapshot: snapshot}
}

var takeSnapshot = wire.ExecutionRequest{Op: wire.OpSnapshot}

func TestSnapshot_NeedsASandboxAndLeavesItsJobsRunning(t *testing.T) {
	t.Parallel()
	simulate(t, func(t *testing.T, tr *trial) {
		tr.play(t, step{takeSnapshot, wire.CodeNotFound}, step{on(wire.OpRestore, template), wire.CodeNotFound},
			step{*server, ""}, step{takeSnapshot, ""}, step{*command, ""})
		if tr.machine.boot != 1 {
			t.Errorf("the sandbox was started %d times, want once", tr.machine.boot)
		}
	})
}

func TestFork_IsOnlyARecordUntilItsFirstRequest(t *testing.T) {
	t.Parallel()
	simulate(t, func(t *testing.T, tr *trial) {
		results := tr.play(t, step{forkTemplate, ""}, step{forkTemplate, wire.CodeInvalidRequest}, step{takeSnapshot, ""})
		if got := tr.shelf.records[results[2].Snapshot.ID].Tree; tr.machine.boot != 0 || !reflect.DeepEqual(got, templateFiles) {
			t.Errorf("after %d starts its snapshot has %v, want none and the template's files", tr.machine.boot, got)
		}
		results = tr.play(t, step{*command, ""})
		if scope := tr.machine.opened.Scope; scope == place.Scope || sandbox.StemOf(scope) != sandbox.StemOf(place.Scope) || results[0].Notices != nil {
			t.Errorf("it was opened as %s with the notices %v, want a name of its own and none", scope, results[0].Notices)
		}
	})
}

func TestFork_CanBeDestroyedBeforeItStarts(t *testing.T) {
	t.Parallel()
	simulate(t, func(t *testing.T, tr *trial) {
		tr.play(t, step{forkTemplate, ""}, step{wire.ExecutionRequest{Op: wire.OpDestroy}, ""}, step{*command, ""})
		if base := tr.machine.opened.Base; base != nil {
			t.Errorf("the next sandbox has the base %+v, want none", base)
		}
	})
}

func TestFork_ThatIsRefusedLeavesNoEmptySandboxToThoseBehindIt(t *testing.T) {
	t.Parallel()
	simulate(t, func(t *testing.T, tr *trial) {
		shell := wire.ExecutionRequest{Op: wire.OpShell, Terminal: terminal}
		tr.play(t, step{on(wire.OpFork, "missing"), wire.CodeNotFound}, step{shell, wire.CodeNotFound}, step{*command, wire.CodeNotFound})
	})
}

func TestFrom_CanBeRepeatedButNotChanged(t *testing.T) {
	t.Parallel()
	simulate(t, func(t *testing.T, tr *trial) {
		tr.shelf.add("other", snapshot.Content{})
		data := wire.Mount{Snapshot: template, Path: "/data"}
		tr.play(t,
			step{runFrom(templateID, data), ""},
			step{runFrom(template), ""},
			step{runFrom("other"), wire.CodeInvalidRequest},
			step{runFrom("", wire.Mount{Snapshot: "other", Path: "/data"}), wire.CodeInvalidRequest},
			step{runFrom("", wire.Mount{Snapshot: template, Path: "/more"}), wire.CodeInvalidRequest},
			step{on(wire.OpRemoveSnapshot, template), ""},
			step{on(wire.OpRestore, "other"), ""},
			step{runFrom(templateID, data), ""},
		)
	})
}

func TestRestore_EndsJobsAndCanBeUndone(t *testing.T) {
	t.Parallel()
	simulate(t, func(t *testing.T, tr *trial) {
		tr.fleet.publish(seal(earlierID, *server))
		results := tr.play(t, step{on(wire.OpRestore, template), ""}, step{takeSnapshot, ""}, step{*command, ""})
		if status, told := tr.result(t, earlierID).Status, results[0].Notices; status != wire.StatusCancelled || len(told) != 1 || told[0].Code != wire.NoticeFilesRestored {
			t.Errorf("the background job is %s, and the notices are %v", status, told)
		}
		if taken := tr.shelf.records[results[1].Snapshot.ID].Tree; !reflect.DeepEqual(taken, templateFiles) || !reflect.DeepEqual(tr.machine.files, templateFiles) {
			t.Errorf("a snapshot then has %v and the sandbox %v, want the template's files", taken, tr.machine.files)
		}
		tr.fleet.publish(seal("undo", on(wire.OpRestore, results[0].Snapshot.ID)))
		tr.play(t, step{*command, ""})
		if !reflect.DeepEqual(tr.machine.files, ownFiles) {
			t.Errorf("in the end the sandbox has %v, want its own files", tr.machine.files)
		}
	})
}

func TestRestore_ToADamagedSnapshotChangesNothing(t *testing.T) {
	t.Parallel()
	simulate(t, func(t *testing.T, tr *trial) {
		tr.shelf.damaged = true
		tr.play(t, step{*server, ""}, step{on(wire.OpRestore, template), wire.CodeInternal}, step{*command, ""})
		if !reflect.DeepEqual(tr.machine.files, ownFiles) || tr.machine.boot != 1 {
			t.Errorf("the sandbox has %v after %d starts, want its own files after one", tr.machine.files, tr.machine.boot)
		}
	})
}

func TestSnapshot_NeverWidensAPolicy(t *testing.T) {
	t.Parallel()
	const named, pinned = "docker.io/library/a:1", "docker.io/library/a@sha256:0"
	for name, c := range map[string]struct {
		content snapshot.Content
		want    wire.Code
	}{
		"a chosen image":               {snapshot.Content{Image: pinned, ImageNamed: named, ImageChosen: true}, wire.CodePermissionDenied},
		"another profile's image":      {snapshot.Content{Image: pinned, ImageNamed: named, Provider: "simulated"}, wire.CodePermissionDenied},
		"another back end's own image": {snapshot.Content{Image: pinned, ImageNamed: named, Provider: "docker"}, ""},
		"a changed root":               {snapshot.Content{Tree: wire.Tree{Root: templateFiles.Volume}}, wire.CodePermissionDenied},
		"another architecture":         {snapshot.Content{Architecture: "mips"}, wire.CodeCapabilityUnsupported},
		"a narrowed network":           {snapshot.Content{Network: sandbox.NetworkOf(wire.Terms{Narrowed: true})}, wire.CodePermissionDenied},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, request := range []wire.ExecutionRequest{runFrom("it"), on(wire.OpFork, "it"), on(wire.OpRestore, "it")} {
				simulate(t, func(t *testing.T, tr *trial) {
					tr.shelf.add("it", c.content)
					if request.Op == wire.OpRestore {
						tr.play(t, step{*command, ""})
					}
					tr.play(t, step{request, c.want})
				})
			}
		})
	}
}
