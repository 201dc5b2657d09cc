package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A line is one request of a batch, or the reason why it is none.
type line struct {
	number, size int
	action       client.Action
	options      client.Options
	writesHere   bool
	err          error
}

type lineFields struct {
	ID          string   `json:"id"`
	Op          wire.Op  `json:"op"`
	Profile     string   `json:"profile"`
	Session     string   `json:"session"`
	User        string   `json:"user"`
	Groups      []string `json:"groups"`
	Timeout     duration `json:"timeout"`
	StartWithin duration `json:"start_within"`
	Detach      bool     `json:"detach"`
	RetrySafe   bool     `json:"retry_safe"`

	Command     string            `json:"command"`
	Argv        []string          `json:"argv"`
	Language    string            `json:"language"`
	Code        string            `json:"code"`
	Context     string            `json:"context"`
	Background  bool              `json:"background"`
	Env         map[string]string `json:"env"`
	Cwd         string            `json:"cwd"`
	Stdin       *string           `json:"stdin"`
	StdinBase64 []byte            `json:"stdin_base64"`

	Ecosystem string   `json:"ecosystem"`
	Packages  []string `json:"packages"`
	DryRun    bool     `json:"dry_run"`

	Path          string  `json:"path"`
	To            string  `json:"to"`
	Local         string  `json:"local"`
	Content       *string `json:"content"`
	ContentBase64 []byte  `json:"content_base64"`
	Mode          string  `json:"mode"`

	Purge bool `json:"purge"`
	Force bool `json:"force"`
}

// Every line may have commonKeys, and those of its op.
var (
	commonKeys = []string{"id", "op", "profile", "session", "user", "groups", "timeout", "start_within", "detach", "retry_safe"}
	opKeys     = map[wire.Op][]string{
		wire.OpRun:     {"command", "argv", "env", "cwd", "stdin", "stdin_base64", "background"},
		wire.OpCode:    {"language", "code", "env", "cwd", "stdin", "stdin_base64", "background", "context"},
		wire.OpInstall: {"ecosystem", "packages", "dry_run"},
		wire.OpPut:     {"path", "local", "content", "content_base64", "mode"},
		wire.OpGet:     {"path", "local", "force"},
		wire.OpList:    {"path"},
		wire.OpStat:    {"path"},
		wire.OpMkdir:   {"path"},
		wire.OpMove:    {"path", "to"},
		wire.OpRemove:  {"path"},
		wire.OpDestroy: {"purge", "force"},
	}
)

// An empty value of one of namingKeys is usually a variable that was not set. Taken
// for absent, it would reach another sandbox or another user's, or run a request twice.
var namingKeys = []string{"id", "profile", "session", "user", "context", "local"}

func parseLine(text []byte, number int, defaults *batchCommand) *line {
	l := &line{number: number, size: len(text)}
	var f lineFields
	if l.err = f.decode(text); l.err == nil {
		l.action, l.err = f.action()
	}
	l.writesHere = f.Op == wire.OpGet && f.Local != ""
	l.options = client.Options{
		ID: f.ID, Profile: cmp.Or(f.Profile, defaults.Profile), Session: cmp.Or(f.Session, defaults.Session), User: f.User, Groups: f.Groups,
		Timeout: time.Duration(cmp.Or(f.Timeout, defaults.Timeout)), StartWithin: time.Duration(f.StartWithin),
		Detach: f.Detach || f.Background, RetrySafe: f.RetrySafe, Background: f.Background, Context: f.Context, Env: f.Env, Cwd: f.Cwd, Force: f.Force,
	}
	if defaults.User != "" {
		if f.User != "" && f.User != defaults.User || f.Groups != nil {
			l.err = cmp.Or(l.err, errors.New("--user sets the user and groups of every line"))
		}
		l.options.User, l.options.Groups = defaults.User, defaults.Group
	}
	if stdin, given, err := either("stdin", f.Stdin, f.StdinBase64); given {
		l.options.Stdin, l.err = bytes.NewReader(stdin), cmp.Or(l.err, err)
	}
	return l
}

// decode is stricter than encoding/json, which would mend broken text, ignore
// the case of keys, and let the last of two equal keys win.
func (f *lineFields) decode(text []byte) error {
	switch {
	case len(text) > maxLineBytes:
		return wire.Errorf(wire.CodeTooLarge, "the line is over the limit of %d bytes (4 MiB)", maxLineBytes)
	case !utf8.Valid(text), bytes.IndexByte(text, 0) >= 0: // as in UTF-16 with no byte-order mark
		return errors.New("the line is not UTF-8 text; save the file as UTF-8")
	case !bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")):
		return errors.New("the line is not a JSON object; a batch has one on each line, with no array or comment around them")
	}
	if err := json.Unmarshal(text, f); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return fmt.Errorf("%q cannot hold a JSON %s", wrong.Field, wrong.Value)
		}
		if bytes.Contains(text, []byte("}\r")) {
			return errors.New("the line ends in a carriage return alone; save the file with line feeds")
		}
		return fmt.Errorf("the line cannot be read: %w", err)
	}
	own, known := opKeys[f.Op]
	if !known {
		return fmt.Errorf(`"op" is %.40q; it must be one of %v`, f.Op, slices.Sorted(maps.Keys(opKeys)))
	}
	return eachKey(text, func(key string, value json.RawMessage) error {
		if !slices.Contains(commonKeys, key) && !slices.Contains(own, key) {
			return fmt.Errorf("%s does not take the key %.40q; it takes %s", f.Op, key, strings.Join(slices.Concat(own, commonKeys), ", "))
		}
		if slices.Contains(namingKeys, key) && string(value) == `""` {
			return fmt.Errorf("%q is empty; give it a value, or leave it out", key)
		}
		if key == "env" {
			return eachKey(value, func(string, json.RawMessage) error { return nil })
		}
		return nil
	})
}

// eachKey visits the members of a valid JSON object, and refuses a key that appears twice.
func eachKey(object []byte, visit func(key string, value json.RawMessage) error) error {
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, err := decoder.Token() // the brace
	for seen := map[string]bool{}; err == nil && decoder.More(); {
		token, _ := decoder.Token() // the text is known to be valid
		key, _ := token.(string)
		if seen[key] {
			return fmt.Errorf("the key %.40q appears twice", key)
		}
		seen[key] = true
		var value json.RawMessage
		if err = decoder.Decode(&value); err == nil {
			err = visit(key, value)
		}
	}
	return err
}

func (f *lineFields) action() (client.Action, error) {
	switch f.Op { //nolint:exhaustive // the default is right for any other
	case wire.OpRun:
		if f.Argv == nil {
			return client.Command(f.Command), nil
		}
		if f.Command != "" {
			return client.Action{}, errors.New(`"command" and "argv" exclude each other`)
		}
		return client.Argv(f.Argv...), nil
	case wire.OpCode:
		return codeAction(f.Language, f.Code), nil
	case wire.OpInstall:
		return installAction(f.Ecosystem, f.Packages, f.DryRun), nil
	case wire.OpPut:
		return f.putAction()
	case wire.OpGet:
		if f.Local == "" {
			return client.ReadFile(f.Path), nil
		}
		return client.Get(f.Path, f.Local), nil
	case wire.OpList:
		return client.List(cmp.Or(f.Path, ".")), nil
	case wire.OpStat:
		return client.Stat(f.Path), nil
	case wire.OpMkdir:
		return client.Mkdir(f.Path), nil
	case wire.OpMove:
		return client.Move(f.Path, f.To), nil
	case wire.OpRemove:
		return client.Remove(f.Path), nil
	case wire.OpDestroy:
		return client.Destroy(client.DestroyOptions{Purge: f.Purge, Force: f.Force}), nil
	default:
		return client.Action{}, fmt.Errorf("a batch cannot %s", f.Op)
	}
}

func (f *lineFields) putAction() (client.Action, error) {
	content, given, err := either("content", f.Content, f.ContentBase64)
	switch {
	case err != nil:
		return client.Action{}, err
	case given == (f.Local != ""):
		return client.Action{}, errors.New(`put takes one of "local", "content" and "content_base64"`)
	case !given && f.Mode != "":
		return client.Action{}, errors.New(`"mode" goes with content; a local file keeps its own`)
	case !given:
		return client.Put(f.Local, f.Path), nil
	}
	mode, err := strconv.ParseUint(cmp.Or(f.Mode, "644"), 8, 9)
	if err != nil {
		return client.Action{}, errors.New(`"mode" is permission bits in octal, such as "755"`)
	}
	return client.WriteFile(f.Path, content, fs.FileMode(mode)), nil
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
