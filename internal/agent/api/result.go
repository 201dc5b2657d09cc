package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Refusal is the result of a request that could not be decoded or prepared.
func Refusal(r *Request, err error) *client.Result {
	return &client.Result{ID: r.ID, Session: r.Session, Status: wire.StatusRefused, Error: wire.AsError(err, wire.CodeInvalidRequest)}
}

// ResultWith returns a result as a line of JSON, with one more key.
func ResultWith(r *client.Result, key string, value any) ([]byte, error) {
	object, err1 := r.MarshalJSON()
	extra, err2 := json.Marshal(value)
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	}
	return fmt.Appendf(object[:len(object)-1], ",%q:%s}\n", key, extra), nil
}

// A Session is one that has a sandbox. The one sandbox of a per_runtime profile has no name.
type Session struct {
	Session  string    `json:"session"`
	Profile  string    `json:"profile"`
	User     string    `json:"user,omitempty"`
	State    string    `json:"state"` // awake, stopped or unreachable
	Node     string    `json:"node,omitempty"`
	Image    string    `json:"image,omitempty"`
	From     string    `json:"from,omitempty"` // the id of the snapshot that it was made from, or last restored to
	Created  time.Time `json:"created"`
	LastUsed time.Time `json:"last_used"`
}

// SessionOf returns the JSON form of what the fleet says of a session.
func SessionOf(s wire.SessionInfo) Session {
	state := "stopped"
	if s.Awake {
		state = "awake"
	} else if s.NodeDown {
		state = "unreachable"
	}
	return Session{s.Session, s.Profile, s.User, state, s.Node, s.Image, s.From, s.Created.Time().UTC(), s.LastUsed.Time().UTC()}
}
