package wire_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

var update = flag.Bool("update", false, "rewrite testdata/vectors")

// hexBytes are written in JSON as hexadecimal.
type hexBytes []byte

func (h hexBytes) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h), nil }

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.AppendDecode(nil, text)
	return err
}

type keyVector struct {
	Name   string   `json:"name"`
	Seed   hexBytes `json:"seed"`
	Public string   `json:"public"`
}

type digestVector struct {
	Kind   string   `json:"kind"`
	Input  hexBytes `json:"input"`
	Digest string   `json:"digest"`
}

type scopeVector struct {
	Tenant  string         `json:"tenant"`
	Agent   string         `json:"agent"`
	User    string         `json:"user"`
	Profile string         `json:"profile"`
	Session string         `json:"session"`
	ID      string         `json:"id"`
	Mode    wire.ScopeMode `json:"mode"`
	Scope   string         `json:"scope"`
}

func (v scopeVector) derive() string {
	return wire.Address{Tenant: v.Tenant, Agent: v.Agent, User: v.User, Profile: v.Profile, Session: v.Session, ID: v.ID}.Scope(v.Mode).String()
}

// A messageVector is a sealed message, with the code that refuses it or what it decodes to.
type messageVector struct {
	Name        string          `json:"name"`
	Message     hexBytes        `json:"message"`
	Now         wire.Instant    `json:"now,omitempty"`
	MaxProtocol int             `json:"max_protocol,omitempty"`
	Role        wire.Role       `json:"role,omitempty"`
	Error       wire.Code       `json:"error,omitempty"`
	Fields      json.RawMessage `json:"fields,omitempty"`
	Body        json.RawMessage `json:"body,omitempty"`
	Hash        string          `json:"hash,omitempty"`
}

// openers holds, for each file of messages, what a receiver does with one.
var openers = map[string]func(*wire.Trust, messageVector) (any, error){
	"requests":        func(_ *wire.Trust, v messageVector) (any, error) { return openRequest(v) },
	"key-records":     func(t *wire.Trust, v messageVector) (any, error) { return t.OpenKeyRecord(v.Message, v.Role) },
	"results":         func(t *wire.Trust, v messageVector) (any, error) { return t.OpenResult(v.Message) },
	"adverts":         func(t *wire.Trust, v messageVector) (any, error) { return t.OpenAdvert(v.Message) },
	"channel-opens":   func(_ *wire.Trust, v messageVector) (any, error) { return wire.OpenChannelOpen(v.Message) },
	"channel-accepts": func(t *wire.Trust, v messageVector) (any, error) { return t.OpenChannelAccept(v.Message) },
}

func openRequest(v messageVector) (*wire.Envelope, error) {
	e, err := wire.OpenEnvelope(v.Message)
	if err != nil {
		return nil, err
	}
	if _, err := e.Request(v.MaxProtocol); err != nil {
		return nil, err
	}
	return e, e.CheckTime(v.Now.Time())
}

var digests = map[string]func([]byte) string{
	"id":           func(b []byte) string { return wire.IDDigest(string(b)).String() },
	"message":      func(b []byte) string { return wire.MessageDigest(b).String() },
	"session-name": func(b []byte) string { return wire.SessionDigest(string(b)) },
	"content": func(b []byte) string {
		h := wire.NewContentHash()
		h.Write(b)
		return hex.EncodeToString(h.Sum(nil))
	},
}

const currentVectors = "testdata/vectors"

func vectorPath(name string) string { return filepath.Join(currentVectors, name+".json") }

func load[V any](t testing.TB, name string) []V { return loadFrom[V](t, currentVectors, name) }

func loadFrom[V any](t testing.TB, dir, name string) []V {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name+".json"))
	if err != nil {
		t.Fatal(err)
	}
	var vectors []V
	if err := json.Unmarshal(data, &vectors); err != nil || len(vectors) == 0 {
		t.Fatalf("%s holds %d vectors (%v), want some", name, len(vectors), err)
	}
	return vectors
}

// asJSON rewrites a msgpack value as JSON, with binary in hexadecimal.
func asJSON(encoded []byte) json.RawMessage {
	var convert func(any) any
	convert = func(v any) any {
		switch v := v.(type) {
		case []byte:
			return hexBytes(v)
		case []any:
			for i := range v {
				v[i] = convert(v[i])
			}
		case map[string]any:
			for key := range v {
				v[key] = convert(v[key])
			}
		}
		return v
	}
	var v any
	if err := msgpack.Unmarshal(encoded, &v); err != nil {
		panic(err)
	}
	text, err := json.Marshal(convert(v))
	if err != nil {
		panic(err)
	}
	return text
}

func wantFields(t *testing.T, got any, want json.RawMessage) {
	t.Helper()
	var compact bytes.Buffer
	if err := json.Compact(&compact, want); err != nil {
		t.Fatal(err)
	}
	if fields := asJSON(wire.Marshal(got)); !bytes.Equal(fields, compact.Bytes()) {
		t.Errorf("decoded\n%s, want\n%s", fields, &compact)
	}
}

// wantCode takes "" for no error.
func wantCode(t *testing.T, what string, err error, want wire.Code) {
	t.Helper()
	if wire.CodeOf(err) != want || want == "" && err != nil {
		t.Errorf("%s: error %.200v, want code %q", what, err, want)
	}
}

// It is not parallel, so that -update finishes before the others read the files.
func TestVectors_AreWhatThisBuildWrites(t *testing.T) {
	for name, vectors := range makeVectors() {
		want, err := json.MarshalIndent(vectors, "", "  ")
		if err != nil {
			t.Fatal(err)
		}
		want = append(want, '\n')
		if *update {
			if err := os.WriteFile(vectorPath(name), want, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := os.ReadFile(vectorPath(name)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is not what this build writes (%v); if the format was meant to change, run go test -update", name, err)
		}
	}
}

func TestVectors_MessagesOpenOrAreRefusedAsRecorded(t *testing.T) {
	t.Parallel()
	trust := wire.NewTrust(root.Public()) // shared, so that its cache is in play
	for _, file := range slices.Sorted(maps.Keys(openers)) {
		for _, v := range load[messageVector](t, file) {
			t.Run(fmt.Sprint(file, "/", v.Name), func(t *testing.T) {
				t.Parallel()
				got, err := openers[file](trust, v)
				if wantCode(t, "open", err, v.Error); err != nil || t.Failed() {
					return
				}
				wantFields(t, got, v.Fields)
				if e, ok := got.(*wire.Envelope); ok {
					r, _ := e.Request(v.MaxProtocol)
					wantFields(t, r, v.Body)
					if e.Hash().String() != v.Hash {
						t.Errorf("hash = %s, want %s", e.Hash(), v.Hash)
					}
				}
			})
		}
	}
}

func TestVectors_KeysDigestsAndScopesDeriveAsRecorded(t *testing.T) {
	t.Parallel()
	wantDerivations(t, currentVectors)
}

func wantDerivations(t *testing.T, dir string) {
	for _, v := range loadFrom[keyVector](t, dir, "keys") {
		if key, err := wire.KeyFromSeed(v.Seed); err != nil || key.Public().String() != v.Public {
			t.Errorf("the %s key = %v, %v; want %s", v.Name, key, err, v.Public)
		}
	}
	for _, v := range loadFrom[digestVector](t, dir, "digests") {
		if got := digests[v.Kind](v.Input); got != v.Digest {
			t.Errorf("the %s digest of %q = %s, want %s", v.Kind, v.Input, got, v.Digest)
		}
	}
	for _, v := range loadFrom[scopeVector](t, dir, "scopes") {
		if got := v.derive(); got != v.Scope {
			t.Errorf("scope = %s, want %+v", got, v)
		}
	}
}
