package wire_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestRequest_IsAcceptedAtEachLimitAndRefusedPastIt(t *testing.T) {
	t.Parallel()
	type request = wire.ExecutionRequest
	x := func(n int) string { return strings.Repeat("x", n) }
	xs := func(n int) []string { return slices.Repeat([]string{"x"}, n) }
	for name, c := range map[string]struct {
		limit int
		op    wire.Op
		set   func(r *request, n int)
	}{
		"command":   {512 << 10, wire.OpRun, func(r *request, n int) { r.Command = x(n) }},
		"code":      {512 << 10, wire.OpCode, func(r *request, n int) { r.Language, r.Code = "python", x(n) }},
		"argument":  {128<<10 - 1, wire.OpRun, func(r *request, n int) { r.Argv = []string{x(n)} }},
		"arguments": {16384, wire.OpRun, func(r *request, n int) { r.Argv = xs(n) }},
		"argv":      {512 << 10, wire.OpRun, func(r *request, n int) { r.Argv = append(slices.Repeat([]string{x(1e5)}, 5), x(n-5e5)) }},
		"env":       {64 << 10, wire.OpRun, func(r *request, n int) { r.Command, r.Env = "x", map[string]string{"A": x(n - 2), "B": ""} }},
		"input":     {128 << 10, wire.OpRun, func(r *request, n int) { r.Command, r.Input = "x", make([]byte, n) }},
		"cwd":       {4096, wire.OpRun, func(r *request, n int) { r.Command, r.Cwd = "x", x(n) }},
		"path":      {4096, wire.OpGet, func(r *request, n int) { r.Path = x(n) }},
		"file":      {1 << 30, wire.OpPut, func(r *request, n int) { r.Path, r.StreamInput, r.File = "x", true, &wire.Content{Size: int64(n)} }},
		"packages":  {256, wire.OpInstall, func(r *request, n int) { r.Packages = xs(n) }},
		"spec":      {256, wire.OpInstall, func(r *request, n int) { r.Packages = []string{x(n)} }},
		"session":   {256, wire.OpDestroy, func(r *request, n int) { r.Session = x(n) }},
		"profile":   {256, wire.OpDestroy, func(r *request, n int) { r.Profile = x(n) }},
		"user":      {256, wire.OpDestroy, func(r *request, n int) { r.User = x(n) }},
		"group":     {256, wire.OpDestroy, func(r *request, n int) { r.User, r.Groups = "x", []string{x(n)} }},
		"groups":    {256, wire.OpDestroy, func(r *request, n int) { r.User, r.Groups = "x", xs(n) }},
		"target":    {256, wire.OpCancel, func(r *request, n int) { r.Target = x(n) }},
	} {
		for n, want := range map[int]wire.Code{c.limit: "", c.limit + 1: wire.CodeTooLarge} {
			r := inSession(request{Op: c.op})
			c.set(r, n)
			_, err := openRequest(received(messageVector{Message: envelopeOf(r).Seal(agent)}))
			wantCode(t, name, err, want)
		}
	}
}

func TestOpenEnvelope_LimitsTheMessageAndTheID(t *testing.T) {
	t.Parallel()
	for over, want := range []wire.Code{"", wire.CodeTooLarge} {
		e := envelopeOf(echo)
		e.ID = strings.Repeat("x", 256+over)
		_, err := wire.OpenEnvelope(e.Seal(agent))
		wantCode(t, "id", err, want)

		e = envelopeOf(echo)
		e.Body = make([]byte, 1<<16)
		overhead := len(e.Seal(agent)) - len(e.Body)
		e.Body = make([]byte, 896<<10-overhead+over)
		_, err = wire.OpenEnvelope(e.Seal(agent))
		wantCode(t, "message", err, want)
	}
}

func TestUnmarshal_LimitsShape(t *testing.T) {
	t.Parallel()
	const others = 3 // the map, its key and the array
	for name, c := range map[string]struct {
		value any
		ok    bool
	}{
		"65536 values":     {make([]bool, 1<<16-others), true},
		"65537 values":     {make([]bool, 1<<16-others+1), false},
		"8 MiB of nesting": {nested(8 << 20), false},
	} {
		if err := wire.Unmarshal(with([]byte{0x80}, "x", c.value), &struct{}{}); (err == nil) != c.ok {
			t.Errorf("%s: error %v, want success %v", name, err, c.ok)
		}
	}
}

func TestRequest_HasOneConditionForEachPythonPackage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		ecosystem  string
		conditions []wire.Condition
		want       wire.Code
	}{
		"at the limit": {"", []wire.Condition{{Marker: strings.Repeat("m", wire.MaxSourceBytes)}}, ""},
		"past it":      {"", []wire.Condition{{Marker: strings.Repeat("m", wire.MaxSourceBytes), Hashes: []string{"h"}}}, wire.CodeTooLarge},
		"one too many": {"", []wire.Condition{{}, {}}, wire.CodeInvalidRequest},
		"for node":     {"node", []wire.Condition{{}}, wire.CodeInvalidRequest},
	} {
		r := inSession(wire.ExecutionRequest{Op: wire.OpInstall, Ecosystem: c.ecosystem, Packages: []string{"a"}, Conditions: c.conditions})
		if err := r.Validate(); wire.CodeOf(err) != c.want || r.Protocol() != wire.Protocol9 {
			t.Errorf("%s: error = %v at protocol %d, want %q at 9", name, err, r.Protocol(), c.want)
		}
	}
}
