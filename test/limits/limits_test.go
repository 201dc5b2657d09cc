//go:build limits && linux

package limits

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestTheCapIsReal(t *testing.T) {
	for memory, fits := range map[int]bool{16 * MiB: false, workerMemory: true} {
		if err := exec.Command(filepath.Join(capped(t, memory), "worker"), "--version").Run(); (err == nil) != fits {
			t.Errorf("in %d MiB the worker gave %v, want it to start: %v", memory/MiB, err, fits)
		}
	}
}

// padded puts a comment before a line of shell, Python or YAML, so that it counts only if all of it arrives.
func padded(line string, size int) string { return strings.Repeat("#", size-len(line)-1) + "\n" + line }

func runLine(command string) string { return fmt.Sprintf(`{"op":"run","command":%q}`, command) }

func TestCommandOrSource(t *testing.T) {
	f := start(t, config)
	f.feed(strings.NewReader(runLine(padded("echo fits", 512*KiB))), "batch").WantInStdout(`"stdout":"fits\n"`)
	f.feed(strings.NewReader(runLine(padded("echo fits", 512*KiB+1))), "batch").WantInStdout("too_large", "512 KiB")

	f.feed(strings.NewReader(padded("print('fits')", 512*KiB)), "code", "-").Want(0, "fits\n")
	wantTooLarge(t, f.submit("code", "-f", f.file(padded("print('fits')", 512*KiB+1))), "512 KiB")
	wantTooLarge(t, f.submit("code", "-f", f.zeros(GiB)), "512 KiB")
}

func TestOutputKeptInAResult(t *testing.T) {
	f := start(t, config)
	for _, over := range []int{0, 1, workerMemory} {
		r := resultOf(t, f.submit("run", "--json", fmt.Sprintf("yes | head -c %d; yes | head -c %[1]d >&2", 256*KiB+over)))
		if got, want := []int{len(r.Stdout), len(r.Stderr), r.StdoutDropped, r.StderrDropped}, []int{256 * KiB, 256 * KiB, over, over}; !slices.Equal(got, want) {
			t.Errorf("kept and dropped = %v, want %v", got, want)
		}
	}
}

func TestOutputsOfACell(t *testing.T) {
	f := start(t, config)
	show := func(size int) (shown int, stderr string) {
		source := fmt.Sprintf("class P:\n __repr__ = lambda _: ''\n _repr_png_ = lambda _: bytes(%d)\nP()", size)
		r := resultOf(t, f.submit("code", "--json", "--context", "main", source))
		for _, output := range r.Outputs {
			shown += len(output.Data)
		}
		return shown, r.Stderr
	}
	if shown, stderr := show(8 * MiB); shown != 8*MiB || stderr != "" {
		t.Errorf("got %d bytes and %q, want all of 8 MiB", shown, stderr)
	}
	if shown, stderr := show(8*MiB + 1); shown != 0 || !strings.Contains(stderr, "too_large") || !strings.Contains(stderr, "8 MiB") {
		t.Errorf("got %d bytes and %q, want none, and the limit named", shown, stderr)
	}
}

// wantBothWays puts a file, or the folder of one, gets it back, and then tries both with one byte more.
func wantBothWays(t *testing.T, size int64, pathOf func(file string) string) {
	f, down := start(t, config), filepath.Join(t.TempDir(), "sent", "file")
	const remote = "sent/file"
	f.submit("put", pathOf(f.zeros(size)), pathOf(remote)).WantStatus(0)
	f.submit("get", pathOf(remote), pathOf(down)).WantStatus(0)
	if info, err := os.Stat(down); err != nil || info.Size() != size {
		t.Errorf("got %v, %v; want a file of %d bytes", info, err, size)
	}
	testfleet.Check(t, os.Remove(down))

	wantTooLarge(t, f.submit("put", pathOf(f.zeros(size+1)), "over"), "1 GiB")
	f.submit("run", "echo >> "+remote).WantStatus(0)
	wantTooLarge(t, f.submit("get", pathOf(remote), pathOf(down)), "1 GiB")
}

func TestFile(t *testing.T) { wantBothWays(t, GiB, filepath.Clean) }

// A folder counts as its archive, which has a header for the file, two blocks for its exact time, and two at its end.
func TestFolder(t *testing.T) { wantBothWays(t, GiB-5*512, filepath.Dir) }

func TestStdin(t *testing.T) {
	f := start(t, config)
	zeros, err := os.Open("/dev/zero")
	testfleet.Check(t, err)
	defer zeros.Close()
	f.feed(io.LimitReader(zeros, GiB), "run", "--stdin", "wc -c").Want(0, fmt.Sprintln(GiB))
	over := f.feed(io.LimitReader(zeros, GiB+1), "run", "--stdin", "wc -c")
	wantTooLarge(t, over.Want(125, ""), "1 GiB")
}

func TestPackageList(t *testing.T) {
	f := start(t, config)
	install := func(count, size int) []string {
		return append([]string{"install", "--dry-run"}, slices.Repeat([]string{strings.Repeat("a", size-3) + "==1"}, count)...)
	}
	f.submit(install(256, 256)...).Want(0, "allowed\n")
	wantTooLarge(t, f.submit(install(257, 256)...), "the limit is 256")
	wantTooLarge(t, f.submit(install(256, 257)...), "the limit is 256")
}

func TestSessionNameAndID(t *testing.T) {
	f, name := start(t, config), strings.Repeat("é", 128)
	f.submit("run", "--session", name, "--id", name, "true").WantStatus(0)
	wantTooLarge(t, f.submit("run", "--session", name+"x", "true"), "the limit is 256")
	wantTooLarge(t, f.submit("run", "--id", name+"x", "true"), "the limit is 256")
}

func TestConfigurationFile(t *testing.T) {
	const text = "profiles: {last: {}}"
	f := start(t, padded(text, MiB))
	f.submit("profiles").WantInStdout("last")
	f.check(padded(text, MiB+1)).WantStatus(1).WantInStderr("too_large", "1 MiB")
	for _, dense := range []string{"[", "a,", "- a\n", "&a\n", "<<"} {
		f.check(strings.Repeat(dense, MiB/len(dense))).WantStatus(1).WantInStderr("more than")
	}
}

func TestBatchLine(t *testing.T) {
	f, fits := start(t, config), runLine("echo fits")
	line := func(size int) io.Reader { return strings.NewReader(fits + strings.Repeat(" ", size-len(fits)) + "\n") }
	f.feed(line(4*MiB), "batch").WantInStdout(`"stdout":"fits\n"`)
	f.feed(line(4*MiB+1), "batch").WantInStdout("too_large", "4 MiB")

	endless, err := os.Open(f.zeros(2 * clientMemory))
	testfleet.Check(t, err)
	defer endless.Close()
	f.feed(io.MultiReader(endless, strings.NewReader("\n"+fits)), "batch").WantStatus(125).WantInStdout("too_large", `"stdout":"fits\n"`)
}

// module is a WASI command that does nothing, filled up by a custom section.
func module(size int) string {
	const command = "\x00asm\x01\x00\x00\x00" + "\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00" + "\x05\x03\x01\x00\x01" +
		"\x07\x13\x02\x06_start\x00\x00\x06memory\x02\x00" + "\x0a\x04\x01\x02\x00\x0b"
	filling := size - len(command) - 5 // after the section's id, and four bytes for its size
	return command + string(binary.AppendUvarint([]byte{0}, uint64(filling))) + string(make([]byte, filling))
}

func TestExtensionModule(t *testing.T) {
	f := start(t, config)
	f.submit("put", f.file(module(10*MiB)), "fits.wasm").WantStatus(0)
	f.submit("promote", "--json", "fits.wasm", "--name", "fits").WantStatus(0).WantInStdout(fmt.Sprint(`"size":`, 10*MiB))
	f.submit("put", f.file(module(10*MiB+1)), "over.wasm").WantStatus(0)
	wantTooLarge(t, f.submit("promote", "over.wasm", "--name", "over"), "10 MiB")
	f.submit("run", "truncate -s 1G over.wasm").WantStatus(0)
	wantTooLarge(t, f.submit("promote", "over.wasm", "--name", "over"), "10 MiB")
}

// nats connects as a worker, which may see all.
func (f *fleet) nats() *nats.Conn {
	nc, err := nats.Connect(f.URL, nats.UserJWTAndSeed(f.Worker.NATSJWT, f.Worker.NATSSeed))
	testfleet.Check(f.t, err)
	f.t.Cleanup(nc.Close)
	return nc
}

// That a request expires at its deadline is shown in test/e2e, with a short one.
func TestStartDeadline(t *testing.T) {
	f := start(t, config)
	nc := f.nats()
	requests, err := nc.SubscribeSync("sy.bell.>")
	testfleet.Check(t, errors.Join(err, nc.Flush()))
	for want, args := range map[time.Duration][]string{10 * time.Minute: {"run", "true"}, 12 * time.Hour: {"run", "--start-within", "12h", "true"}} {
		f.submit(args...).WantStatus(0)
		m, err := requests.NextMsg(testfleet.Timeout)
		testfleet.Check(t, err)
		e, err := wire.OpenEnvelope(m.Data)
		testfleet.Check(t, err)
		if got := e.Deadline.Time().Sub(e.Issued.Time()); got != want {
			t.Errorf("%q may wait for %v, want %v", args, got, want)
		}
	}
	f.submit("run", "--start-within", "12h1s", "true").WantStatus(125).WantInStderr("at most 12h")
}

func TestResultsKept(t *testing.T) {
	var f *fleet
	for setting, want := range map[string]time.Duration{"": 7 * 24 * time.Hour, "results: {retention: 25h}": 7 * 24 * time.Hour, "results: {retention: 8d}": 8 * 24 * time.Hour} {
		f = start(t, config+setting)
		f.submit("run", "true").WantStatus(0) // a worker sets a tenant's streams up after it has joined
		js, err := jetstream.New(f.nats())
		testfleet.Check(t, err)
		results, err := js.Stream(t.Context(), "SY_STATE_"+testfleet.Tenant)
		testfleet.Check(t, err)
		if got := results.CachedInfo().Config.MaxAge; got != want {
			t.Errorf("with %q, results are kept for %v, want %v", setting, got, want)
		}
	}
	f.check("results: {retention: 24h59m59s}").WantStatus(1).WantInStderr("below 25h")
}
