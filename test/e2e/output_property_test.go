package e2e

import (
	"crypto/sha3"
	"fmt"
	"io"
	"regexp"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A printout is a job that prints bytes which the test can work out too.
type printout struct {
	Seed, Stdout, Stderr, Piece, Status int
	// Pause is the share, in percent, that it prints before it waits for the file "go".
	Pause int
	// Filtered passes stdout through a child that outlives the job's own process.
	Filtered bool
	// Destroyed removes the sandbox once the job has been read, before it is read again.
	Destroyed bool
}

func drawPrintout(t *rapid.T) printout {
	size := rapid.OneOf(
		rapid.IntRange(0, 1000), rapid.IntRange(wire.MaxOutputBytes-2, wire.MaxOutputBytes+2),
		rapid.IntRange(wire.MaxOutputBytes, 2<<20), rapid.IntRange(4<<20, 9<<20),
	)
	return printout{
		Seed: rapid.Int().Draw(t, "seed"), Stdout: size.Draw(t, "stdout"), Stderr: size.Draw(t, "stderr"),
		Piece: rapid.SampledFrom([]int{777, 4096, 70000, 1 << 20}).Draw(t, "piece"), Status: rapid.SampledFrom([]int{0, 0, 0, 7}).Draw(t, "status"),
		Pause: rapid.IntRange(0, 100).Draw(t, "pause"), Filtered: rapid.Bool().Draw(t, "filtered"), Destroyed: rapid.Bool().Draw(t, "destroyed"),
	}
}

func (p printout) command() string {
	const script = `exec python3 -S -c 'import hashlib, os, sys, time
seed, out, err, piece, pause, status = map(int, sys.argv[1:])
streams = [(open(fd, "wb"), hashlib.shake_128(b"%d %d" % (fd, seed)).digest(size + 1)[:size]) for fd, size in ((1, out), (2, err))]
def emit(start, end):
    parts = [(file, data[len(data) * start // 100 : len(data) * end // 100]) for file, data in streams]
    for at in range(0, max(out, err), piece):
        for file, part in parts:
            file.write(part[at : at + piece])
            file.flush()
open("started", "w").close()
emit(0, pause)
while not os.path.exists("go"):
    time.sleep(0.05)
emit(pause, 100)
os._exit(status)' `
	command := script + fmt.Sprint(p.Seed, p.Stdout, p.Stderr, p.Piece, p.Pause, p.Status)
	if p.Filtered {
		return "exec > >(cat); " + command
	}
	return command
}

func (p printout) cameWhole(o providertest.Outcome) bool {
	stream := func(fd, size int) string { return string(sha3.SumSHAKE128(fmt.Append(nil, fd, p.Seed), size)) }
	return o.Stdout == stream(1, p.Stdout) && ownLine.ReplaceAllString(o.Stderr, "") == stream(2, p.Stderr)
}

// ownLine matches what submit adds to a job's stderr.
var ownLine = regexp.MustCompile("sandyard: .*\n")

// A reading starts a command, and returns the function that reads it to its end.
type reading func(sh shell, command string) func() providertest.Outcome

var readings = []struct {
	name  string
	start reading
}{
	{"Live", func(sh shell, command string) func() providertest.Outcome {
		return sh.start(nil, nil, "run", "--id", "job", "--", command).Wait
	}},
	{"Detached", func(sh shell, command string) func() providertest.Outcome {
		task := sh.with("--id", "job").detach(command)
		return func() providertest.Outcome { return sh.submit("result", "--wait", task) }
	}},
	{"Followed", func(sh shell, command string) func() providertest.Outcome {
		return sh.start(nil, nil, "result", "--follow", sh.with("--id", "job").detach(command)).Wait
	}},
	{"Slowly", func(sh shell, command string) func() providertest.Outcome {
		r, w := newPipe(sh.t)
		p := sh.start(nil, w, "run", "--id", "job", "--", command)
		w.Close()
		return func() providertest.Outcome {
			check(sh.t, r.SetReadDeadline(time.Now().Add(providertest.Patience)))
			stdout, err := io.ReadAll(slowReader{r})
			check(sh.t, err)
			o := p.Wait()
			o.Stdout = string(stdout)
			return o
		}
	}},
	{"Suspended", func(sh shell, command string) func() providertest.Outcome {
		task := sh.with("--id", "job").detach(command)
		p := sh.start(nil, nil, "result", "--follow", task)
		time.Sleep(200 * time.Millisecond) // the property holds however far it has come
		p.Signal(syscall.SIGSTOP)
		return func() providertest.Outcome {
			sh.submit("result", "--wait", "--json", task)
			p.Signal(syscall.SIGCONT)
			return p.Wait()
		}
	}},
}

type slowReader struct{ io.Reader }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(2 * time.Millisecond)
	return r.Reader.Read(p)
}

// Each job is read in one of the ways, and then again under the same id.
func TestOutput_EveryByteOrAFailingStatus(t *testing.T) {
	t.Parallel()
	perFleet := 2 * len(readings)
	cases := testproperty.Cases(t, 2*perFleet, drawPrintout)
	for name, jobs := range map[string][]printout{"Undisturbed": cases[:perFleet], "AcrossARestart": cases[perFleet:]} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startedFleet(t, "worker: {concurrency: 16}")
			shells, finish := make([]shell, len(jobs)), make([]func() providertest.Outcome, len(jobs))
			for i, job := range jobs {
				shells[i] = newShell(t, f).with("--session", fmt.Sprint("job", i))
				finish[i] = readings[i%len(readings)].start(shells[i], job.command())
			}
			awaitInWorkspaces(t, f, len(jobs), "started")
			if name == "AcrossARestart" {
				f.KillWorker(t)
			}
			for _, dir := range workspaces(t, f) {
				writeFile(t, dir, "go", "")
			}

			for i, job := range jobs {
				want := func(how string, o providertest.Outcome, mayFail bool) {
					whole := job.cameWhole(o)
					if whole && o.Status == job.Status || !whole && mayFail && o.Status == 125 {
						return
					}
					t.Errorf("%+v, read %s: status %d, with %d bytes of stdout and %d of stderr, which ends %q",
						job, how, o.Status, len(o.Stdout), len(o.Stderr), o.Stderr[max(0, len(o.Stderr)-200):])
				}
				want(readings[i%len(readings)].name, finish[i](), false)
				if job.Destroyed {
					f.Submit(t, "destroy", fmt.Sprint("job", i)).WantStatus(0)
				}
				want("Repeated", shells[i].with("--id", "job").run(job.command()), job.Destroyed)
			}
		})
	}
}
