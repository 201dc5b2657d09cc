package wire_test

import (
	"math"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestHash_IsTheSameForARetryAndForNothingElse(t *testing.T) {
	t.Parallel()
	first := envelopeOf(echo)
	for name, change := range map[string]func(*wire.Envelope){
		"retry": func(e *wire.Envelope) { e.Issued, e.Deadline, e.Key = e.Issued+1, e.Deadline+1, stranger.Public() },
		"id":    func(e *wire.Envelope) { e.ID = "job-2" },
		"scope": func(e *wire.Envelope) { e.Scope[0]++ },
		"body":  func(e *wire.Envelope) { e.Body = wire.Marshal(nodeInstall) },
	} {
		if got, want := changed(*first, change).Hash() == first.Hash(), name == "retry"; got != want {
			t.Errorf("%s: same hash = %v, want %v", name, got, want)
		}
	}
}

func TestOpen_RefusesAnyChangedByte(t *testing.T) {
	t.Parallel()
	trust := wire.NewTrust(root.Public())
	for file, message := range map[string][]byte{
		"requests": envelopeOf(echo).Seal(agent),
		"results":  (&wire.Result{Status: wire.StatusCompleted}).Seal(signer),
	} {
		for i := range message {
			message[i] ^= 1
			if _, err := openers[file](trust, received(messageVector{Message: message})); err == nil {
				t.Errorf("one of the %s opened with byte %d changed, want an error", file, i)
			}
			message[i] ^= 1
		}
	}
}

func TestPolicy_KeepsNoLanguagesApartFromAll(t *testing.T) {
	t.Parallel()
	for name, languages := range map[string]*[]string{"absent": nil, "empty": {}, "a nil slice": new([]string)} {
		var got wire.Profile
		err := wire.Unmarshal(wire.Marshal(wire.Profile{Policy: wire.Policy{Languages: languages}}), &got)
		if err != nil || (got.Policy.Languages == nil) != (languages == nil) {
			t.Errorf("%s: an advert's languages = %v, %v; want %v", name, got.Policy.Languages, err, languages)
		}
		r := changed(*echo, func(r *wire.ExecutionRequest) { r.Policy = &wire.Policy{Languages: languages} })
		_, err = envelopeOf(r).Request(wire.NewestProtocol)
		wantCode(t, name, err, "")
	}
}

func TestWorkspacePath_StaysInside(t *testing.T) {
	t.Parallel()
	for p, want := range map[string]string{
		"a/./b/": "a/b", "/workspace": ".", "/workspace/a": "a", "a/..": ".", "..a": "..a",
		"..": "", "a/../../b": "", "/": "", "/workspace2/a": "", "/workspace/../etc": "",
	} {
		if got, inside := wire.WorkspacePath(p); inside != (want != "") || inside && got != want {
			t.Errorf("WorkspacePath(%q) = %q, %v; want %q", p, got, inside, want)
		}
	}
}

func TestMillis_NeverTurnsALimitIntoNone(t *testing.T) {
	t.Parallel()
	if got := wire.MillisOf(time.Nanosecond); got != 1 {
		t.Errorf("MillisOf(1ns) = %d, want 1", got)
	}
	if got := wire.Millis(math.MaxInt64).Duration(); got+got <= 0 {
		t.Errorf("the longest duration is %v, want one that can be doubled", got)
	}
}
