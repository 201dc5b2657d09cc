package wire_test

import (
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

var (
	issued = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

	echo        = inSession(wire.ExecutionRequest{Op: wire.OpRun, Command: "echo hello"})
	nodeInstall = inSession(wire.ExecutionRequest{Op: wire.OpInstall, Ecosystem: "node", Packages: []string{"left-pad@1"}})
)

func inSession(r wire.ExecutionRequest) *wire.ExecutionRequest {
	r.Profile, r.Session = "default", "s1"
	return &r
}

func contentOf(text string) *wire.Content {
	h := wire.NewContentHash()
	h.Write([]byte(text))
	return &wire.Content{Mode: 0o644, Size: int64(len(text)), Hash: wire.Digest(h.Sum(nil))}
}

func envelopeOf(r *wire.ExecutionRequest) *wire.Envelope {
	address := wire.Address{Tenant: "acme", Agent: "coder", User: r.User, Profile: r.Profile, Session: r.Session}
	return wire.NewEnvelope("job-1", address.Scope(wire.PerSession), r, issued, wire.DefaultStartDeadline)
}

// received has v arrive when it was issued, at a worker of protocol 2.
func received(v messageVector) messageVector {
	v.Now, v.MaxProtocol = wire.InstantOf(issued), wire.Protocol2
	return v
}

func at(now time.Time, v messageVector) messageVector {
	v.Now = wire.InstantOf(now)
	return v
}

func pinned(v messageVector) messageVector {
	v.MaxProtocol = wire.Protocol1
	return v
}

func goodRequests() []messageVector {
	inEnvelope := func(name string, e *wire.Envelope, r *wire.ExecutionRequest) messageVector {
		v := received(opens(name, e.Seal(agent), e))
		v.Body, v.Hash = asJSON(wire.Marshal(r)), e.Hash().String()
		return v
	}
	good := func(name string, r wire.ExecutionRequest) messageVector {
		return inEnvelope(name, envelopeOf(inSession(r)), inSession(r))
	}
	newest := func(name string, r wire.ExecutionRequest) messageVector {
		v := good(name, r)
		v.MaxProtocol = wire.Protocol10
		return v
	}
	sessions := &wire.ExecutionRequest{Op: wire.OpSessions, After: "page-2"}
	wide := envelopeOf(echo)
	wide.Body = with(replace(wide.Body, "\xa3run", "\xdb\x00\x00\x00\x03run"), "timeout_ms", raw("\xd3\x00\x00\x00\x00\x00\x00\x00\x00"))
	return []messageVector{
		good("command", *echo),
		good("argv", wire.ExecutionRequest{
			Op: wire.OpRun, Argv: []string{"cat", ""}, Env: map[string]string{"B": "2", "A": "é"}, Cwd: "src", Input: []byte{0, 0xff},
			User: "zoë", Groups: []string{"staff"}, Timeout: 30_000, RetrySafe: true,
		}),
		good("code", wire.ExecutionRequest{Op: wire.OpCode, Language: "python", Code: "print(1)", StreamInput: true}),
		good("own policy", wire.ExecutionRequest{Op: wire.OpRun, Command: "true", Policy: &wire.Policy{
			Timeout: 1000, Languages: &[]string{},
			PackageInstall: &wire.InstallPolicy{Ecosystems: []string{"python"}, Timeout: 2000, Allow: []string{"a*"}, Deny: []string{"ab"}},
		}}),
		pinned(good("install for Python", wire.ExecutionRequest{Op: wire.OpInstall, Packages: []string{"six"}, DryRun: true})),
		good("install for Node", *nodeInstall),
		good("put", wire.ExecutionRequest{Op: wire.OpPut, Path: "a.txt", Input: []byte("hi"), File: contentOf("hi")}),
		good("get", wire.ExecutionRequest{Op: wire.OpGet, Path: "/workspace/a.txt"}),
		good("ls", wire.ExecutionRequest{Op: wire.OpList, Path: "."}),
		good("stat", wire.ExecutionRequest{Op: wire.OpStat, Path: "a.txt"}),
		good("mkdir", wire.ExecutionRequest{Op: wire.OpMkdir, Path: "a/b"}),
		good("mv", wire.ExecutionRequest{Op: wire.OpMove, Path: "a", To: "b"}),
		good("rm", wire.ExecutionRequest{Op: wire.OpRemove, Path: "b"}),
		good("cancel", wire.ExecutionRequest{Op: wire.OpCancel, Target: "job-0"}),
		good("destroy", wire.ExecutionRequest{Op: wire.OpDestroy, Purge: true, Force: true}),
		newest("snapshot", wire.ExecutionRequest{Op: wire.OpSnapshot, Save: &wire.SnapshotOptions{
			Name: "base", Shared: true, Keep: 60_000, Config: &wire.ImageConfig{Env: []string{"A=1"}, WorkingDir: "/src"},
		}}),
		newest("fork", wire.ExecutionRequest{Op: wire.OpFork, Snapshot: "base", Mounts: []wire.Mount{{Snapshot: "data", Path: "/data"}}}),
		newest("run from a snapshot", wire.ExecutionRequest{Op: wire.OpRun, Command: "true", Snapshot: "base"}),
		newest("restore", wire.ExecutionRequest{Op: wire.OpRestore, Snapshot: wire.SnapshotID()}),
		inEnvelope("sessions", envelopeOf(sessions), sessions),
		inEnvelope("wide formats and an explicit zero", wide, echo),
		at(issued.Add(wire.DefaultStartDeadline-time.Microsecond), good("just before the deadline", *echo)),
		at(issued.Add(-wire.MaxClockSkew), good("greatest clock skew", *echo)),
		inEnvelope("longest wait", changed(*envelopeOf(echo), waiting(wire.MaxStartDeadline)), echo),
	}
}

func waiting(d time.Duration) func(*wire.Envelope) {
	return func(e *wire.Envelope) { e.Deadline = wire.InstantOf(issued.Add(d)) }
}

func badEnvelopes() []messageVector {
	const invalid, unauthenticated, unsupported = wire.CodeInvalidRequest, wire.CodeUnauthenticated, wire.CodeUnsupportedProtocol
	bad := func(name string, message []byte, code wire.Code) messageVector {
		return received(refused(name, message, code))
	}
	sealed := func(change func(*wire.Envelope)) []byte { return changed(*envelopeOf(echo), change).Seal(agent) }
	signed := func(payload []byte) []byte { return sign(agent, "request", payload) }
	message := envelopeOf(echo).Seal(agent)
	payload := unsigned(message)
	understated := changed(*envelopeOf(nodeInstall), func(e *wire.Envelope) { e.Protocol = wire.Protocol1 }).Seal(agent)
	vectors := []messageVector{
		bad("unsigned", payload, unauthenticated),
		bad("altered", replace(message, "hello", "jello"), unauthenticated),
		bad("signed by another key", sign(stranger, "request", payload), unauthenticated),
		bad("wrong label", sign(agent, "result", payload), unauthenticated),
		at(issued.Add(wire.DefaultStartDeadline), bad("expired", message, wire.CodeExpired)),
		at(issued.Add(-wire.MaxClockSkew-time.Microsecond), bad("issued in the future", message, invalid)),
		bad("too long a wait", sealed(waiting(wire.MaxStartDeadline+time.Microsecond)), invalid),
		bad("empty", nil, invalid),
		bad("truncated", message[:len(message)-1], invalid),
		bad("JSON", []byte(`{"op":"run"}`), invalid),
		bad("no id", sealed(func(e *wire.Envelope) { e.ID = "" }), invalid),
		bad("protocol 0", sealed(func(e *wire.Envelope) { e.Protocol = 0 }), invalid),
		bad("unknown field in the envelope", signed(with(payload, "later", 1)), invalid),
		bad("duplicate key in the envelope", signed(with(payload, "id", "job-2")), invalid),
		bad("trailing byte in the envelope", signed(append([]byte(string(payload)), 0)), invalid),
		bad("scope of 33 bytes", signed(replace(payload, "scope\xc4\x20", "scope\xc4\x21\x00")), invalid),
		bad("future protocol", sealed(func(e *wire.Envelope) { e.Protocol, e.Body = 99, with(e.Body, "later", 1) }), unsupported),
		pinned(bad("protocol 2 at a worker of protocol 1", envelopeOf(nodeInstall).Seal(agent), unsupported)),
		pinned(bad("understated protocol at a worker of protocol 1", understated, unsupported)),
		bad("a snapshot at an older worker", envelopeOf(inSession(wire.ExecutionRequest{Op: wire.OpRun, Command: "true", Snapshot: "base"})).Seal(agent), unsupported),
		bad("understated protocol", understated, invalid),
	}
	for _, bomb := range bombs {
		vectors = append(vectors, bad(bomb.name+" as the envelope", signed([]byte(bomb.encoded)), invalid))
	}
	return vectors
}

func badBodies() []messageVector {
	bad := func(name string, body []byte) messageVector {
		e := envelopeOf(echo)
		e.Body = body
		return received(refused(name, e.Seal(agent), wire.CodeInvalidRequest))
	}
	body := wire.Marshal(echo)
	put := wire.Marshal(inSession(wire.ExecutionRequest{Op: wire.OpPut, Path: "a", File: contentOf("")}))
	vectors := []messageVector{
		bad("unknown field", with(body, "later", true)),
		bad("unknown field in the policy", with(body, "policy", raw("\x81\xa5later\xc3"))),
		bad("unknown operation", replace(body, "run", "fly")),
		bad("another operation's field", with(body, "path", "a")),
		bad("command and argv", with(body, "argv", []string{"true"})),
		bad("duplicate key", with(body, "command", "true")),
		bad("duplicate key in another format", with(body, "env", raw("\x82\xa1A\xa11\xd9\x01A\xa12"))),
		bad("trailing byte", append([]byte(string(body)), 0xc0)),
		bad("deep nesting", with(body, "argv", nested(200))),
		bad("nil body", raw("\xc0")),
		bad("nil field", with(body, "policy", nil)),
		bad("struct as array", with(body, "policy", []int{1000})),
		bad("integer as key", with(body, "env", raw("\x81\x01\xa1x"))),
		bad("binary for a string", with(body, "cwd", []byte("a"))),
		bad("string for binary", with(body, "input", "a")),
		bad("float for an integer", with(body, "timeout_ms", 1.5)),
		bad("extension", with(body, "timeout_ms", raw("\xd4\x00\x00"))),
		bad("integer above int64", with(body, "timeout_ms", uint64(1<<63))),
		bad("integer above uint32", replace(put, "mode\xcd\x01\xa4", "mode\xcf\x00\x00\x00\x01\x00\x00\x01\xa4")),
		bad("negative timeout", with(body, "timeout_ms", -1)),
		bad("not UTF-8", replace(body, "hello", "hell\xff")),
		bad("NUL", replace(body, "hello", "hell\x00")),
		bad("path outside the workspace", replace(put, "\xa1a", "\xa4../a")),
	}
	for _, bomb := range bombs {
		vectors = append(vectors, bad(bomb.name+" as the body", []byte(bomb.encoded)))
	}
	return vectors
}
