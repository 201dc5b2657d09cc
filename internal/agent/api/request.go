package api

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/duration"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Request is a line of a batch. To add a field, name it here and pass it on in options or in action.
//
// An operation takes a key if its row in package wire has a field of that name, or of the name in the tag
// "wire", or if the tag "ops" lists it or is "*". A key with the tag "name" must not be empty: that is usually a variable
// that was not set, and taken for absent it would reach another sandbox or user, or run a request twice.
type Request struct {
	Command     string            `json:"command"`
	Argv        []string          `json:"argv"`
	Language    string            `json:"language"` // empty means Python
	Code        string            `json:"code"`
	Env         map[string]string `json:"env"`
	Cwd         string            `json:"cwd"`
	Stdin       *string           `json:"stdin"        ops:"run code"`
	StdinBase64 []byte            `json:"stdin_base64" ops:"run code"`
	Background  bool              `json:"background"`
	Context     string            `json:"context"      name:"true"`

	Ecosystem string   `json:"ecosystem"`
	Packages  []string `json:"packages"`
	DryRun    bool     `json:"dry_run"`

	Path string `json:"path"`
	To   string `json:"to"`
	// Local is a path on this machine, so a surface that serves other machines must refuse it.
	Local         string  `json:"local"          name:"true" ops:"put get import export build"`
	Content       *string `json:"content"        ops:"put"`
	ContentBase64 []byte  `json:"content_base64" ops:"put"`
	Mode          string  `json:"mode"           ops:"put"`

	Exclude []string `json:"exclude" ops:"put get"`
	Delete  bool     `json:"delete"  ops:"put get"`

	OldText    string  `json:"old_text"    ops:"edit"`
	NewText    *string `json:"new_text"    ops:"edit"`
	ReplaceAll bool    `json:"replace_all" ops:"edit"`

	Credential string   `json:"credential" name:"true"`
	Value      *string  `json:"value"      ops:"credential"`
	For        Duration `json:"for"        ops:"credential"`
	Remove     bool     `json:"remove"`

	Purge bool `json:"purge"`
	Force bool `json:"force" ops:"get"`

	Snapshot string   `json:"snapshot" name:"true" wire:"-" ops:"restore export snapshot_rm"`
	Name     string   `json:"name" name:"true" ops:"snapshot fork import build"`
	Shared   bool     `json:"shared" ops:"snapshot fork import"`
	Keep     Duration `json:"keep" ops:"snapshot fork import"`
	// Into has the new sessions of a fork.
	Into []string `json:"into" ops:"fork"`

	// File is a build's Dockerfile. Like Local, it is a path on this machine.
	File      string            `json:"file"       name:"true" wire:"-" ops:"build"`
	BuildArgs map[string]string `json:"build_args" ops:"build"`
	Target    string            `json:"target"     name:"true" wire:"-" ops:"build"`
	NoCache   bool              `json:"no_cache"   ops:"build"`

	ID          string   `json:"id"           name:"true" ops:"*"`
	Op          wire.Op  `json:"op"`
	Profile     string   `json:"profile"      name:"true"`
	Session     string   `json:"session"      name:"true"`
	User        string   `json:"user"         name:"true"`
	Groups      []string `json:"groups"`
	Image       string   `json:"image"        name:"true"`
	As          string   `json:"as"           name:"true"`
	From        string   `json:"from" name:"true" wire:"image"`
	Mounts      []Mount  `json:"mounts"`
	Timeout     Duration `json:"timeout"      ops:"*"`
	StartWithin Duration `json:"start_within" ops:"*"`
	Detach      bool     `json:"detach"       ops:"*"`
	RetrySafe   bool     `json:"retry_safe"`
}

func (r *Request) options() (client.Options, error) {
	o := client.Options{
		ID: r.ID, Profile: r.Profile, Session: r.Session, User: r.User, Groups: r.Groups,
		Timeout: time.Duration(r.Timeout), StartWithin: time.Duration(r.StartWithin), Detach: r.Detach, RetrySafe: r.RetrySafe,
		Background: r.Background, Context: r.Context, Env: r.Env, Cwd: r.Cwd, Force: r.Force, Image: r.Image, As: r.As,
		From: r.From, Mounts: WireMounts(r.Mounts), Exclude: r.Exclude, Delete: r.Delete,
	}
	stdin, given, err := either("stdin", r.Stdin, r.StdinBase64)
	if given {
		o.Stdin = bytes.NewReader(stdin)
	}
	return o, err
}

// ops are those that action knows.
var ops = []wire.Op{
	wire.OpCode, wire.OpCredential, wire.OpDestroy, wire.OpEdit, wire.OpGet, wire.OpInstall,
	wire.OpList, wire.OpMkdir, wire.OpMove, wire.OpPut, wire.OpRemove, wire.OpRun, wire.OpStat,
	wire.OpSnapshot, wire.OpSnapshots, wire.OpRemoveSnapshot, wire.OpFork, wire.OpRestore, wire.OpExport, wire.OpImport, opBuild,
}

func (r *Request) action() (client.Action, error) {
	switch r.Op { //nolint:exhaustive // the default is right for any other
	case wire.OpRun:
		if r.Argv == nil {
			return client.Command(r.Command), nil
		}
		if r.Command != "" {
			return client.Action{}, errors.New(`"command" and "argv" exclude each other`)
		}
		return client.Argv(r.Argv...), nil
	case wire.OpCode:
		return client.Code(cmp.Or(r.Language, "python"), r.Code), nil
	case wire.OpInstall:
		if r.DryRun {
			return client.CheckInstall(r.Ecosystem, r.Packages...), nil
		}
		return client.Install(r.Ecosystem, r.Packages...), nil
	case wire.OpPut:
		return r.putAction()
	case wire.OpEdit:
		if r.NewText == nil {
			return client.Action{}, errors.New(`edit needs "new_text"; an empty one removes the old text`)
		}
		return client.Edit(r.Path, wire.Edit{Old: r.OldText, New: *r.NewText, All: r.ReplaceAll}), nil
	case wire.OpGet:
		if r.Local == "" {
			return client.ReadFile(r.Path), nil
		}
		return client.Get(r.Path, r.Local), nil
	case wire.OpList:
		return client.List(cmp.Or(r.Path, ".")), nil
	case wire.OpStat:
		return client.Stat(r.Path), nil
	case wire.OpMkdir:
		return client.Mkdir(r.Path), nil
	case wire.OpMove:
		return client.Move(r.Path, r.To), nil
	case wire.OpRemove:
		return client.Remove(r.Path), nil
	case wire.OpCredential:
		return r.credentialAction()
	case wire.OpDestroy:
		return client.Destroy(client.DestroyOptions{Purge: r.Purge, Force: r.Force}), nil
	default:
		return r.snapshotAction()
	}
}

func unknownOp(op wire.Op) error { return fmt.Errorf(`"op" is %.40q; it must be one of %v`, op, ops) }

func (r *Request) putAction() (client.Action, error) {
	content, given, err := either("content", r.Content, r.ContentBase64)
	switch {
	case err != nil:
		return client.Action{}, err
	case given == (r.Local != ""):
		return client.Action{}, errors.New(`put takes one of "local", "content" and "content_base64"`)
	case !given && r.Mode != "":
		return client.Action{}, errors.New(`"mode" goes with content; a local file keeps its own`)
	case !given:
		return client.Put(r.Local, r.Path), nil
	}
	mode, err := strconv.ParseUint(cmp.Or(r.Mode, "644"), 8, 9)
	if err != nil {
		return client.Action{}, errors.New(`"mode" is permission bits in octal, such as "755"`)
	}
	return client.WriteFile(r.Path, content, fs.FileMode(mode)), nil
}

func (r *Request) credentialAction() (client.Action, error) {
	switch {
	case r.Credential == "":
		return client.Action{}, errors.New(`credential needs "credential", its name in the profile`)
	case r.Remove == (r.Value != nil), r.Remove && r.For != 0:
		return client.Action{}, errors.New(`credential takes either "value", perhaps with "for", or "remove"`)
	case r.Remove:
		return client.RemoveCredential(r.Credential), nil
	}
	return client.SetCredential(r.Credential, *r.Value, time.Duration(r.For)), nil
}

// either returns the bytes that a key or its base64 twin gives.
func either(key string, text *string, exact []byte) (data []byte, given bool, err error) {
	switch {
	case text != nil && exact != nil:
		return nil, true, fmt.Errorf("%q and %q exclude each other", key, key+"_base64")
	case text != nil:
		return []byte(*text), true, nil
	}
	return exact, exact != nil, nil
}

// A Duration is above zero, and is written 90s, 15m, 2d, or as a number of seconds.
type Duration time.Duration

// UnmarshalText reads a flag.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := duration.Parse(string(text))
	if err != nil || parsed <= 0 {
		return fmt.Errorf("%.40q is not a duration above zero, such as 30s or 5m", text)
	}
	*d = Duration(parsed)
	return nil
}

// UnmarshalJSON reads a string or a number.
func (d *Duration) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	return d.UnmarshalText([]byte(strings.Trim(string(text), `"`)))
}
