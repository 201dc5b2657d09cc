package providertest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var outputChecks = checks{
	"FullPipesLoseNoLine":           (*suite).fullPipes,
	"ASplitCharacterArrivesWhole":   exactOutput(`printf '\342\202'; sleep 0.3; printf '\254'`, "€"),
	"BytesThatAreNotTextAreKept":    exactOutput(`printf 'x\377\000y'`, "x\xff\x00y"),
	"LineEndingsAreKept":            exactOutput(`printf '\n1\r\n\n\n2\r3'`, "\n1\r\n\n\n2\r3"),
	"TruncationKeepsBothEnds":       (*suite).truncation,
	"AFloodHarmsNoOneElse":          (*suite).flood,
	"ABackgroundChildHoldsNoResult": (*suite).backgroundChild,
	"AChildsLastOutputIsAwaited":    (*suite).lateOutput,
	"ALateReaderGetsAllOrAnError":   (*suite).lateReader,
}

// exactOutput checks both the live output and the result.
func exactOutput(command, want string) func(*suite, *testing.T) {
	return func(s *suite, t *testing.T) {
		var live bytes.Buffer
		r := s.session(t).Do(client.Command(command), client.Options{Stdout: &live})
		wantStatus(t, r, wire.StatusCompleted)
		if live.String() != want || string(r.Stdout) != want {
			t.Errorf("stdout = %q live and %q in the result, want %q", &live, r.Stdout, want)
		}
	}
}

// seq returns what the program of that name prints.
func seq(last int) []byte {
	var lines []byte
	for n := range int64(last) {
		lines = append(strconv.AppendInt(lines, n+1, 10), '\n')
	}
	return lines
}

func (s *suite) fullPipes(t *testing.T) {
	var stdout, stderr bytes.Buffer
	r := s.session(t).Do(client.Command("seq 200000 >&2; seq 200000"), client.Options{Stdout: &stdout, Stderr: &stderr})
	wantStatus(t, r, wire.StatusCompleted)
	if want := seq(200000); !bytes.Equal(stdout.Bytes(), want) || !bytes.Equal(stderr.Bytes(), want) {
		t.Errorf("got %d bytes of stdout and %d of stderr, want the same %d of each", stdout.Len(), stderr.Len(), len(want))
	}
}

func (s *suite) truncation(t *testing.T) {
	r := s.session(t).Do(client.Command("echo FIRST; seq 5000000; echo LAST; exit 3"), client.Options{})
	if r.ExitCode != 3 || !bytes.HasPrefix(r.Stdout, []byte("FIRST\n1\n")) || !bytes.HasSuffix(r.Stdout, []byte("\n5000000\nLAST\n")) {
		t.Errorf("got %s\nwant exit code 3, FIRST and LAST", describe(r))
	}
	const size = 6 + 38_888_896 + 5
	if kept := int64(len(r.Stdout)); kept != wire.MaxOutputBytes || r.StdoutDropped != size-kept {
		t.Errorf("kept %d bytes and dropped %d, want %d and %d", kept, r.StdoutDropped, wire.MaxOutputBytes, size-wire.MaxOutputBytes)
	}
}

func (s *suite) flood(t *testing.T) {
	const allowance = 128 << 20 // for buffers, garbage, and the race detector's shadow of both
	fleet := s.ownFleet(t)
	neighbour := fleet.Session(t, "default")
	neighbour.Want("echo here", "here\n")
	before := residentBytes(t, fleet.WorkerPID())

	flooder := fleet.Session(t, "default")
	flood := flooder.begin("yes", client.Options{})
	peak := before
	for range 3 {
		neighbour.Want("echo here", "here\n")
		peak = max(peak, residentBytes(t, fleet.WorkerPID()))
	}
	must(t, flood.Cancel(t.Context()))
	ended := flood.wait()
	if wire.CodeOf(ended.Err()) == wire.CodeOutputLost && s.can.Attached { // which may drop the middle, and so fail the reader
		task, err := fleet.Client(t).Task(flood.Handle(), nil, nil)
		must(t, err)
		ended, _ = task.Wait(t.Context()) // the result holds the error
	}
	wantStatus(t, ended, wire.StatusCancelled)
	if !s.can.Attached { // where the first flood cannot be stopped
		wantStatus(t, flooder.Do(client.Command("yes"), client.Options{Timeout: 300 * time.Millisecond}), wire.StatusTimedOut)
	}

	// That may not have brought enough for a leak to show.
	neighbour.OK(client.Command(fmt.Sprint("dd if=/dev/zero bs=1048576 count=", 1+max(0, 2*allowance-flood.result.StdoutDropped)>>20)))
	if peak = max(peak, residentBytes(t, fleet.WorkerPID())); peak-before > allowance {
		t.Errorf("the worker grew from %d to %d MiB, want by at most %d", before>>20, peak>>20, allowance>>20)
	}
}

func residentBytes(t *testing.T, pid int) int {
	var size, pages int
	if statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid)); err == nil {
		_, err := fmt.Sscan(string(statm), &size, &pages)
		must(t, err)
		return pages * os.Getpagesize()
	}
	text, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output() // macOS has no /proc
	must(t, err)
	kib, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(t, err)
	return kib << 10
}

func (s *suite) lateOutput(t *testing.T) {
	if s.can.Attached {
		t.Skip("the engine of an attached environment decides when an exec has ended")
	}
	box := s.session(t)
	box.Want("echo hi | (sleep 0.1; cat) &", "hi\n")
	box.Want("echo hi | (sleep 1.2; cat) &", "hi\n")
	box.Want("if command -v bash > /dev/null; then exec bash -c 'exec > >(cat; sleep 1; echo end); echo hi'; fi; echo hi; echo end", "hi\nend\n")
}

// lateReader requires all of the output if the provider keeps logs.
func (s *suite) lateReader(t *testing.T) {
	box, want := s.session(t), seq(200000)
	var got bytes.Buffer
	task, err := s.fleet.Client(t).Task(box.Do(client.Command("seq 200000"), client.Options{}).Task, &got, nil)
	must(t, err)
	r, err := task.Wait(t.Context())
	if err == nil && bytes.Equal(got.Bytes(), want) {
		return
	}
	keeps := slices.Contains(box.capabilities().Operations, wire.OpLogs)
	if keeps || wire.CodeOf(err) != wire.CodeOutputLost || got.Len()+int(r.StdoutLost) != len(want) {
		t.Errorf("got %d of %d bytes, with %d counted as lost and the error %v", got.Len(), len(want), r.StdoutLost, err)
	}
}

func (s *suite) backgroundChild(t *testing.T) {
	box := s.session(t)
	box.Want("sleep 300 & echo up", "up\n")
	box.Want("(until [ -e go ]; do sleep 0.05; done; seq 100000 && seq 100000 >&2 && touch wrote) & echo up", "up\n")
	box.Want("touch go; until [ -e wrote ]; do sleep 0.05; done", "")
	if running := box.leftBehind(); !strings.Contains(running, "sleep 300") {
		t.Errorf("the sandbox's processes are %q, want sleep 300 among them", running)
	}
}
