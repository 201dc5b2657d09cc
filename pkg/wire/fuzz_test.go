package wire_test

import (
	"bytes"
	"path"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// FuzzOpen gives every receiver every kind of message.
func FuzzOpen(f *testing.F) {
	genuine := map[string]bool{}
	for file := range openers {
		for _, v := range load[messageVector](f, file) {
			f.Add([]byte(v.Message))
			genuine[file+string(v.Message)] = v.Error == ""
		}
	}
	trust := wire.NewTrust(root.Public())
	f.Fuzz(func(t *testing.T, message []byte) {
		for file, open := range openers {
			_, err := open(trust, received(messageVector{Message: message, Role: wire.RoleAgent}))
			if err != nil && wire.CodeOf(err) == "" {
				t.Errorf("as one of the %s: error %v, want one with a code", file, err)
			}
			// Anyone can sign a request or a channel-open with a key of their own.
			if err == nil && !genuine[file+string(message)] && file != "requests" && file != "channel-opens" {
				t.Errorf("%x opened as one of the %s, want it refused", message, file)
			}
		}
	})
}

// FuzzRequest starts behind the signature, which a mutated message never passes.
func FuzzRequest(f *testing.F) {
	for _, v := range load[messageVector](f, "requests") {
		if e, err := wire.OpenEnvelope(v.Message); err == nil {
			f.Add(e.Body)
		}
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		e := wire.Envelope{Protocol: wire.NewestProtocol, Body: body}
		heading, headingErr := e.Heading()
		r, err := e.Request(wire.NewestProtocol)
		if err != nil {
			return
		}
		want := wire.Heading{Op: r.Op, Profile: r.Profile, Session: r.Session, User: r.User, Target: r.Target, Force: r.Force}
		if heading != want || headingErr != nil {
			t.Errorf("heading = %+v, %v; want %+v", heading, headingErr, want)
		}
		e.Body = wire.Marshal(r)
		if again, err := e.Request(wire.NewestProtocol); err != nil || !bytes.Equal(wire.Marshal(again), e.Body) {
			t.Errorf("after encoding, the request is %+v, %v; want %+v", again, err, r)
		}
	})
}

func FuzzWorkspacePath(f *testing.F) {
	for _, seed := range []string{"a/../b", "/workspace", "/workspace/../etc", "/workspaces/a", "..a", "a/../.."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, p string) {
		want := path.Clean(p)
		if !path.IsAbs(p) {
			want = path.Join(wire.Workspace, p)
		}
		if got, inside := wire.WorkspacePath(p); inside && (!filepath.IsLocal(got) || path.Join(wire.Workspace, got) != want) {
			t.Errorf("WorkspacePath(%q) = %q, want %q or a refusal", p, got, want)
		}
	})
}
