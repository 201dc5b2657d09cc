package wire_test

import (
	"bytes"
	"crypto/ed25519"
	"maps"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

var (
	root, operator, worker, agent, stranger = fixedKey(1), fixedKey(2), fixedKey(3), fixedKey(4), fixedKey(5)

	operatorRecord = wire.KeyRecord{Key: operator.Public(), Role: wire.RoleOperator, Name: "ops", Version: 1}
	workerRecord   = wire.KeyRecord{Key: worker.Public(), Role: wire.RoleWorker, Name: "worker-1", Version: 1}
	agentRecord    = wire.KeyRecord{
		Key: agent.Public(), Role: wire.RoleAgent, Tenant: "acme", Name: "coder", Profiles: []string{"default"},
		ActForUsers: true, Version: 1, Issuer: operatorRecord.Seal(root),
	}
	signer = wire.Signer{Key: worker, Record: workerRecord.Seal(root)}
)

func fixedKey(fill byte) wire.PrivateKey {
	key, err := wire.KeyFromSeed(bytes.Repeat([]byte{fill}, ed25519.SeedSize))
	if err != nil {
		panic(err)
	}
	return key
}

// sign seals any bytes as docs/wire.md says to, without the code under test.
func sign(key wire.PrivateKey, kind string, payload []byte) []byte {
	signed := append([]byte("sandyard/"+kind+"/1\x00"), payload...)
	return slices.Concat(payload, ed25519.Sign(ed25519.NewKeyFromSeed(key.Seed()), signed))
}

func unsigned(message []byte) []byte { return message[:len(message)-ed25519.SignatureSize] }

func replace(data []byte, from, to string) []byte {
	if !bytes.Contains(data, []byte(from)) {
		panic("nothing to replace: " + from)
	}
	return bytes.Replace(data, []byte(from), []byte(to), 1)
}

// with adds a pair to an encoded map of fewer than 15.
func with(encoded []byte, key string, value any) []byte {
	return slices.Concat([]byte{encoded[0] + 1}, encoded[1:], wire.Marshal(key), wire.Marshal(value))
}

func raw(encoded string) msgpack.RawMessage { return msgpack.RawMessage(encoded) }

// nested encodes arrays, each the only element of the one before.
func nested(depth int) msgpack.RawMessage { return append(bytes.Repeat([]byte{0x91}, depth-1), 0x90) }

// changed returns a copy of v after change.
func changed[T any](v T, change func(*T)) *T {
	change(&v)
	return &v
}

// bombs are eight bytes each, and claim four billion bytes, elements or pairs.
var bombs = []struct{ name, encoded string }{
	{"binary bomb", "\x81\xa1x\xc6\xff\xff\xff\xff"},
	{"string bomb", "\x81\xa1x\xdb\xff\xff\xff\xff"},
	{"array bomb", "\x81\xa1x\xdd\xff\xff\xff\xff"},
	{"map bomb", "\x81\xa1x\xdf\xff\xff\xff\xff"},
}

func opens(name string, message []byte, fields any) messageVector {
	return messageVector{Name: name, Message: message, Fields: asJSON(wire.Marshal(fields))}
}

func refused(name string, message []byte, code wire.Code) messageVector {
	return messageVector{Name: name, Message: message, Error: code}
}

// makeVectors returns the content of each file. Every expected outcome is
// stated here, and none is taken from the code that opens messages.
func makeVectors() map[string]any {
	return map[string]any{
		"keys": keyVectors(), "digests": digestVectors(), "scopes": scopeVectors(),
		"requests": slices.Concat(goodRequests(), badEnvelopes(), badBodies()), "key-records": keyRecordVectors(),
		"results": resultVectors(), "adverts": advertVectors(),
		"channel-opens": channelOpenVectors(), "channel-accepts": channelAcceptVectors(),
	}
}

func keyVectors() (vectors []keyVector) {
	names := []string{"root", "operator", "worker", "agent", "stranger"}
	for i, key := range []wire.PrivateKey{root, operator, worker, agent, stranger} {
		vectors = append(vectors, keyVector{names[i], key.Seed(), key.Public().String()})
	}
	return vectors
}

func digestVectors() (vectors []digestVector) {
	for _, kind := range slices.Sorted(maps.Keys(digests)) {
		for _, input := range []string{"", "job-1", "naïve 日本"} {
			vectors = append(vectors, digestVector{kind, []byte(input), digests[kind]([]byte(input))})
		}
	}
	return vectors
}

func scopeVectors() (vectors []scopeVector) {
	for _, v := range []scopeVector{
		{Tenant: "acme", Agent: "coder", Profile: "default", Session: "s1", ID: "job-1"},
		{Tenant: "acmec", Agent: "oder", Profile: "default", Session: "s1", ID: "job-1"},
		{Tenant: "acme", Agent: "coder", User: "zoë", Profile: "default", Session: "a.b *", ID: "a.b *"},
	} {
		for _, v.Mode = range scopeModes {
			v.Scope = v.derive()
			vectors = append(vectors, v)
		}
	}
	return vectors
}

func keyRecordVectors() []messageVector {
	as := func(role wire.Role, v messageVector) messageVector {
		v.Role = role
		return v
	}
	revoke := func(r *wire.KeyRecord) { r.Version, r.Revoked = 2, true }
	issuedBy := func(record []byte, key wire.PrivateKey) []byte {
		return changed(agentRecord, func(r *wire.KeyRecord) { r.Issuer = record }).Seal(key)
	}
	const no = wire.CodeUnauthenticated
	revocation := changed(agentRecord, revoke)
	return []messageVector{
		as(wire.RoleOperator, opens("operator", operatorRecord.Seal(root), operatorRecord)),
		as(wire.RoleWorker, opens("worker", signer.Record, workerRecord)),
		as(wire.RoleAgent, opens("agent", agentRecord.Seal(operator), agentRecord)),
		as(wire.RoleAgent, opens("revocation", revocation.Seal(operator), revocation)),
		as(wire.RoleWorker, opens("unknown field", sign(root, "key", with(wire.Marshal(workerRecord), "later", 1)), workerRecord)),
		as(wire.RoleOperator, refused("another role", signer.Record, no)),
		as(wire.RoleWorker, refused("another fleet", workerRecord.Seal(stranger), no)),
		as(wire.RoleWorker, refused("worker issued by an operator", workerRecord.Seal(operator), no)),
		as(wire.RoleWorker, refused("negative version", sign(root, "key", replace(wire.Marshal(workerRecord), "version\x01", "version\xff")), no)),
		as(wire.RoleAgent, refused("altered", replace(agentRecord.Seal(operator), "acme", "bank"), no)),
		as(wire.RoleAgent, refused("agent issued by itself", agentRecord.Seal(agent), no)),
		as(wire.RoleAgent, refused("agent issued by a worker", issuedBy(signer.Record, worker), no)),
		as(wire.RoleAgent, refused("no issuer", issuedBy(nil, root), no)),
		as(wire.RoleAgent, refused("revoked operator", issuedBy(changed(operatorRecord, revoke).Seal(root), operator), no)),
	}
}

// fromWorker returns the vectors that any message signed by a worker has.
func fromWorker(kind string, v interface{ Seal(wire.Signer) []byte }, from, to string) []messageVector {
	const no = wire.CodeUnauthenticated
	revoked := changed(workerRecord, func(r *wire.KeyRecord) { r.Revoked = true })
	vectors := []messageVector{
		refused("uncertified worker", v.Seal(wire.Signer{Key: worker, Record: workerRecord.Seal(worker)}), no),
		refused("another worker's record", v.Seal(wire.Signer{Key: stranger, Record: signer.Record}), no),
		refused("revoked worker", v.Seal(wire.Signer{Key: worker, Record: revoked.Seal(root)}), no),
		refused("signed by an agent", v.Seal(wire.Signer{Key: agent, Record: agentRecord.Seal(operator)}), no),
	}
	message := v.Seal(signer)
	payload := unsigned(message)
	return append(vectors,
		opens("genuine", message, v),
		opens("unknown field, 16 deep", sign(worker, kind, with(payload, "later", nested(15))), v),
		refused("unknown field, 17 deep", sign(worker, kind, with(payload, "later", nested(16))), no),
		refused("tampered", replace(message, from, to), no),
		refused("unsigned", payload, no),
		refused("wrong label", sign(worker, "request", payload), no),
		refused("duplicate key", sign(worker, kind, with(payload, "signer", signer.Record)), no),
		refused("array bomb", sign(worker, kind, []byte(bombs[2].encoded)), no),
	)
}

func resultVectors() []messageVector {
	e := envelopeOf(echo)
	base := wire.Result{Scope: e.Scope, ID: e.ID, Request: e.Hash(), Status: wire.StatusCompleted, Worker: "node-1"}
	result := func(name string, change func(*wire.Result)) messageVector {
		r := changed(base, change)
		return opens(name, r.Seal(signer), r)
	}
	echoed := changed(base, func(r *wire.Result) { r.Stdout, r.Duration = &wire.Output{Head: []byte("hello\n")}, 2 })
	return append(fromWorker("result", echoed, "hello", "jello"),
		opens("nil for an absent field", sign(worker, "result", with(wire.Marshal(echoed), "error", nil)), echoed),
		result("timed out, with output dropped", func(r *wire.Result) {
			r.Status, r.ExitCode, r.Duration = wire.StatusTimedOut, 137, 5000
			r.Stderr = &wire.Output{Head: []byte("a\xff"), Dropped: 1 << 33, Tail: []byte("z")}
			r.Notices = []wire.Notice{{Code: wire.NoticeSandboxRestarted, Message: "restarted"}}
		}),
		result("refusal of a forgery", func(r *wire.Result) {
			r.ID, r.Request = "", wire.MessageDigest([]byte("forgery"))
			r.Status, r.Error = wire.StatusRefused, wire.Errorf(wire.CodeUnauthenticated, "not signed")
		}),
		result("unknown code", func(r *wire.Result) {
			r.Status, r.Error = wire.StatusFailed, &wire.Error{Code: "later", Message: "from a newer worker", Retryable: true}
		}),
		result("get", func(r *wire.Result) { r.File, r.Stdout = contentOf("hi"), &wire.Output{Head: []byte("hi")} }),
		result("snapshot", func(r *wire.Result) {
			r.Snapshot = &wire.SnapshotInfo{ID: wire.SnapshotID(), Name: "base", Profile: "default", Session: "s1", Created: e.Issued, Bytes: 2048, Added: 512}
		}),
		result("sessions", func(r *wire.Result) {
			r.Next = "page-2"
			r.Sessions = []wire.SessionInfo{{Session: "s1", Profile: "default", Awake: true, Node: "node-1", Created: e.Issued, LastUsed: e.Deadline}}
		}),
	)
}

func advertVectors() []messageVector {
	return fromWorker("advert", &wire.Advert{
		Node: "node-1", Version: "1.0.0", Protocol: wire.Protocol2, DefaultProfile: "default",
		Profiles: []wire.Profile{{
			Name: "default", Type: "local", Scope: wire.PerSession,
			Policy: wire.Policy{Timeout: 120_000, Languages: &[]string{}},
			Capabilities: wire.Capabilities{
				Operations: []wire.Op{wire.OpRun, wire.OpCode}, Languages: []string{"python"}, Ecosystems: []string{"python"},
				Isolation: wire.IsolationNamespaces, Enforces: []wire.Limit{wire.LimitMemory, wire.LimitNetwork},
			},
			Limits: map[string]string{"pids": "1024", "memory_mb": "4096"},
		}},
	}, "node-1", "node-2")
}

func channelOpenVectors() []messageVector {
	o := &wire.ChannelOpen{Scope: envelopeOf(echo).Scope, ID: "job-1", Share: [32]byte{9}, Input: true}
	message := o.Seal(agent)
	return []messageVector{
		opens("genuine", message, o),
		refused("altered", replace(message, "job-1", "job-2"), wire.CodeUnauthenticated),
		refused("wrong label", sign(agent, "request", unsigned(message)), wire.CodeUnauthenticated),
		refused("empty", nil, wire.CodeInvalidRequest),
	}
}

func channelAcceptVectors() []messageVector {
	return fromWorker("channel-accept", &wire.ChannelAccept{AgentShare: [32]byte{9}, Share: [32]byte{'a', 'b', 'c'}}, "abc", "abd")
}
