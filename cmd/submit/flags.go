package main

import (
	"os"
	"time"

	"github.com/sandyard-project/sandyard/internal/agent/api"
	"github.com/sandyard-project/sandyard/pkg/client"
)

type jsonFlag struct {
	JSON bool `help:"Print the result as JSON."`
}

// AfterApply is called by kong, for any command that has the flag.
func (f *jsonFlag) AfterApply(a *app) error {
	a.json = f.JSON
	return nil
}

// scopeFlags say whose sandbox is meant.
type scopeFlags struct {
	Profile string   `placeholder:"NAME" help:"The kind of sandbox; see 'submit profiles'."`
	User    string   `placeholder:"NAME" help:"The end user acted for, whose sessions no other user sees."`
	Group   []string `placeholder:"NAME" sep:"none" help:"A group of that user; may be repeated."`
}

// requestFlags are those of every command that makes a request.
type requestFlags struct {
	Session string `placeholder:"NAME" default:"default" help:"Requests of one session share a sandbox, and run in order."`
	turnFlags
}

type turnFlags struct {
	scopeFlags
	ID          string       `placeholder:"KEY" help:"An idempotency key: the same one again gets the first result, and runs nothing."`
	Timeout     api.Duration `placeholder:"30s" help:"Lower the profile's timeout."`
	StartWithin api.Duration `placeholder:"10m" help:"How long the request may wait for its turn."`
	Detach      bool         `help:"Print the task once it is accepted, and do not wait."`
	RetrySafe   bool         `help:"Let the job run again if its sandbox is lost while it runs."`
	jsonFlag
}

func (f *turnFlags) optionsFor(session string) client.Options {
	return client.Options{
		Profile: f.Profile, Session: session, User: f.User, Groups: f.Group, ID: f.ID, Detach: f.Detach, RetrySafe: f.RetrySafe,
		Timeout: time.Duration(f.Timeout), StartWithin: time.Duration(f.StartWithin),
	}
}

func (f *requestFlags) options() client.Options { return f.optionsFor(f.Session) }

// imageFlags are those of every command that may make the session's sandbox.
type imageFlags struct {
	Image    string `placeholder:"REF" help:"Make the session's sandbox from this image. The session keeps it."`
	Snapshot string `name:"from" placeholder:"SNAPSHOT" help:"Make the session from this snapshot, by its id or name."`
	mountFlag
	As string `placeholder:"USER" help:"The Unix user in the sandbox, by name or uid."`
}

type mountFlag struct {
	Mount []api.Mount `placeholder:"SNAPSHOT:/PATH" sep:"none" help:"Give a new session that snapshot's /workspace, read-only, at the path; may be repeated."`
}

// addTo returns options with the flags' values.
func (f *imageFlags) addTo(o client.Options) client.Options {
	o.Image, o.As, o.From, o.Mounts = f.Image, f.As, f.Snapshot, api.WireMounts(f.Mount)
	return o
}

// sandboxFlags are those of every request that a sandbox carries out in its session's turn.
type sandboxFlags struct {
	requestFlags
	imageFlags
}

func (f *sandboxFlags) options() client.Options { return f.addTo(f.requestFlags.options()) }

// sessionFlags name a session, for a command that does not take its turn.
type sessionFlags struct {
	Session string `placeholder:"NAME" default:"default" help:"Whose sandbox."`
	scopeFlags
}

func (f *sessionFlags) options() client.Options {
	return client.Options{Profile: f.Profile, Session: f.Session, User: f.User, Groups: f.Group}
}

type environmentFlags struct {
	Env map[string]string `placeholder:"K=V" mapsep:"none" help:"Set a variable; may be repeated."`
	Cwd string            `placeholder:"DIR" help:"Start there, not in /workspace."`
}

// programFlags are those of commands and code.
type programFlags struct {
	sandboxFlags
	environmentFlags
	Context    string `placeholder:"NAME" help:"Keep the folder and variables between calls, in the shell or the Python or Node interpreter of that name."`
	Stdin      bool   `help:"Send our stdin; otherwise the job's is empty."`
	Background bool   `help:"Print the task, and free the session's turn once the job has started."`
}

func (f *programFlags) options() client.Options {
	o := f.sandboxFlags.options()
	o.Env, o.Cwd, o.Context, o.Background = f.Env, f.Cwd, f.Context, f.Background
	if f.Stdin {
		o.Stdin = os.Stdin
	}
	return o
}

type outDirFlag struct {
	OutDir string `placeholder:"DIR" help:"Save a context's values, figures and tables there."`
}
