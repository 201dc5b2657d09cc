package e2e

import (
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var (
	narrowedTerms = wire.Terms{Narrowed: true}
	smallTerminal = wire.Terminal{Columns: 80, Rows: 24}
)

func (a *rawAgent) tenure(o client.Options) *wire.Tenure {
	a.t.Helper()
	info, err := a.client.Session(testfleet.Context(a.t), o)
	if err != nil || info == nil {
		a.t.Fatalf("the session %s has no sandbox (%v)", o.Session, err)
	}
	return info.Tenure
}

// A step is a request, and the code that it should be refused with, if any.
type step struct {
	action     client.Action
	background bool
	want       wire.Code
}

// sendAtOnce submits all the steps before it waits for any.
func (a *rawAgent) sendAtOnce(session string, steps ...step) (await func()) {
	a.t.Helper()
	tasks := make([]*client.Task, len(steps))
	for i, s := range steps {
		tasks[i] = a.start(s.action, client.Options{Session: session, Background: s.background})
	}
	return func() {
		a.t.Helper()
		for i, task := range tasks {
			if result, err := task.Wait(testfleet.Context(a.t)); wire.CodeOf(err) != steps[i].want {
				a.t.Fatalf("step %d got %s, want the code %q", i, rawJSON(result), steps[i].want)
			}
		}
	}
}

func TestOrder_RequestsTakeEffectAsTheyWereSent(t *testing.T) {
	t.Parallel()
	fleet := testfleet.Start(t)
	fleetStartNode(t, fleet, "profiles: {default: {destroy_after: 2h}}")
	member := fleet.Agent("ada")
	var (
		create  = step{action: client.Create(narrowedTerms, time.Hour)}
		tooLong = step{action: client.Create(narrowedTerms, 3*time.Hour), want: wire.CodeInvalidRequest}
		extend  = step{action: client.Extend(90 * time.Minute)}
		pause   = step{action: client.Pause()}
		destroy = step{action: client.Destroy(client.DestroyOptions{})}
		command = step{action: client.Command("true")}
		job     = step{action: client.Command("true"), background: true}
		shell   = step{action: client.Shell(smallTerminal, "true")}
	)
	refusedAs := func(code wire.Code, s step) step {
		s.want = code
		return s
	}
	const invalid, absent = wire.CodeInvalidRequest, wire.CodeNotFound
	for name, steps := range map[string][]step{
		"create, then work":   {create, command, job, shell},
		"create, then shell":  {create, shell},
		"work, then extend":   {command, extend},
		"work, then create":   {command, refusedAs(invalid, create), refusedAs(invalid, shell)},
		"pause and resume":    {create, extend, pause, refusedAs(invalid, command), refusedAs(invalid, job), refusedAs(invalid, shell), extend, command},
		"destroy and create":  {command, destroy, create, command},
		"a create is refused": {tooLong, refusedAs(absent, command), refusedAs(absent, job), refusedAs(absent, shell), create, command},
	} {
		t.Run(name, func(t *testing.T) {
			ada := rawConnect(t, fleet, member)
			for round := range 3 {
				ada.sendAtOnce(name+strconv.Itoa(round), steps...)()
			}
		})
	}

	t.Run("behind a long job", func(t *testing.T) {
		ada, o := rawConnect(t, fleet, member), client.Options{Session: "long"}
		ada.sendAtOnce(o.Session, step{action: client.Create(wire.Terms{}, time.Minute)})()
		finish := fleetRunning(ada, client.Command("echo up; cat"), o)
		waiting := ada.sendAtOnce(o.Session, command, destroy)
		ada.sendAtOnce(o.Session, extend, shell)()
		again := ada.sendAtOnce(o.Session, create, extend, shell, command)
		finish("")
		waiting()
		again()
		tenure := ada.tenure(o)
		wantEqual(t, "the second sandbox's terms", tenure.Terms, narrowedTerms)
		wantEqual(t, "whether it was extended", time.Until(tenure.Ends.Time()) > time.Hour, true)
	})

	t.Run("an extend never shortens", func(t *testing.T) {
		ada, o := rawConnect(t, fleet, member), client.Options{Session: "endless"}
		brief := step{action: client.Extend(300 * time.Millisecond)}
		ada.run(o.Session, "echo kept > f")
		for _, steps := range [][]step{{brief}, {pause, pause, brief}} {
			ada.sendAtOnce(o.Session, steps...)()
			if tenure := ada.tenure(o); tenure != nil {
				t.Fatalf("a session with no end got the tenure %+v", tenure)
			}
		}
		ada.sendAtOnce(o.Session, step{action: client.Keep(time.Hour)})()
		before := *ada.tenure(o)
		for _, steps := range [][]step{{brief}, {pause, brief}} {
			ada.sendAtOnce(o.Session, steps...)()
			wantEqual(t, "the tenure", *ada.tenure(o), before)
		}
		ada.wantOutput(o.Session, "cat f", "kept\n")
	})
}

func TestOrder_NothingRunsWithoutTheNetworkOfACreateThatWaited(t *testing.T) {
	t.Parallel()
	const config = "worker: {concurrency: 1}\n" + fleetPlainConfig
	fleet := testfleet.Start(t)
	w := fleetStartNode(t, fleet, config)
	ada, o := rawConnect(t, fleet, fleet.Agent("ada")), client.Options{Session: "s"}
	finish := fleetRunning(ada, client.Command("echo up; cat"), client.Options{Session: "other"})
	create := ada.start(client.Create(narrowedTerms, time.Hour), o)
	command := step{action: client.Command("true"), want: wire.CodeNotFound}
	behind := ada.sendAtOnce(o.Session, command, step{action: client.Shell(smallTerminal, "true"), want: wire.CodeNotFound})
	check(t, create.Cancel(testfleet.Context(t)))
	finish("")
	behind()

	w.Signal(syscall.SIGTERM)
	w.Start(config)
	ada.sendAtOnce(o.Session, command)()
	ada.sendAtOnce(o.Session, step{action: client.Destroy(client.DestroyOptions{}), want: wire.CodeNotFound}, step{action: client.Command("true")})()
}
