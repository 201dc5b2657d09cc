package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testids"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A buildRig is one user of a fleet that can build, with a context.
type buildRig struct {
	t               *testing.T
	fleet           *providertest.Fleet
	user, dir, base string
}

func (r buildRig) write(name, text string) {
	r.t.Helper()
	name = filepath.Join(r.dir, name)
	testfleet.Check(r.t, os.MkdirAll(filepath.Dir(name), 0o755))
	testfleet.Check(r.t, os.WriteFile(name, []byte(text), 0o644))
}

func (r buildRig) args(dockerfile string, more ...string) []string {
	r.write("Dockerfile", strings.ReplaceAll(dockerfile, "BASE", r.base))
	return append([]string{"build", r.dir, "--name", r.user, "--user", r.user}, more...)
}

func (r buildRig) build(dockerfile string, more ...string) providertest.Outcome {
	r.t.Helper()
	return r.fleet.Submit(r.t, r.args(dockerfile, more...)...)
}

// run runs a command in a new session from what a build has printed.
func (r buildRig) run(built providertest.Outcome, command string) providertest.Outcome {
	r.t.Helper()
	if built.Stdout == "" {
		r.t.Fatalf("the build made no snapshot:\n%s", built.Stderr)
	}
	id := strings.TrimSpace(built.Stdout)
	defer r.fleet.Submit(r.t, "destroy", id, "--user", r.user)
	return r.fleet.Submit(r.t, "run", "--user", r.user, "--session", id, "--from", id, "--", command)
}

func (r buildRig) wantNoSessions() {
	r.t.Helper()
	if left, err := r.fleet.Client(r.t).Sessions(context.Background(), "", r.user); err != nil || len(left) > 0 {
		r.t.Errorf("sessions = %v, %v; want none", left, err)
	}
}

const everyInstruction = `ARG WORD=global
FROM BASE AS tools
RUN mkdir /out && echo made > /out/tool && chown app /out/tool && chmod 4755 /out/tool && mkdir /real && ln -s real /linked
FROM unreachable.invalid/unused:1
RUN false
FROM tools
ARG WORD TARGETARCH
ARG GIVEN=default
ENV GREETING="hello $WORD" PATH=/opt/bin:$PATH
WORKDIR /srv
WORKDIR app
COPY --chown=app --chmod=750 *.txt ./
COPY tree /
COPY one.txt renamed
COPY --from=tools /out/tool /opt/bin/
COPY --from=BASE /etc/group copied-group
ADD data.tgz unpacked
COPY <<END note
"$GREETING"
END
RUN ["sh", "-c", "echo $GIVEN $GREETING ${TARGETARCH:+arch} > seen; sleep 1000 & echo $! > /pid"]
RUN <<END
#!/bin/bash
! grep -qs slee[p] /proc/[0-9]*/comm && echo ${BASH_VERSION:+bash} >> seen
END
SHELL ["/bin/bash", "-c"]
USER app
RUN [[ $(id -u) == 1234 && $(type -p tool) == /opt/bin/tool ]] && touch /tmp/by-app
LABEL kind=test
EXPOSE 80
CMD ["serve"]
`

func TestBuild(t *testing.T) {
	t.Parallel()
	testids.NeedRoot(t, "this test's writable root takes root")
	registry := testimage.NewRegistry(t)
	shell := testimage.Shell(t)
	base := registry.Push(t, "base:v1", testimage.Image{Layers: []testimage.Layer{shell}})
	f := startedFleet(t, fmt.Sprintf(`profiles: {default: {policy: {writable_root: true, images: [%q]}}, plain: {},
  other: {policy: {writable_root: true, images: [example.com/*]}}}`, registry.Host+"/*"))
	test := func(name string, run func(*testing.T, buildRig)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := buildRig{t: t, fleet: f, user: strings.ToLower(name), dir: t.TempDir(), base: base.Tagged}
			run(t, r)
			r.wantNoSessions()
		})
	}

	test("CarriesOutEachInstruction", func(t *testing.T, r buildRig) {
		var archive bytes.Buffer
		zipped := gzip.NewWriter(&archive)
		_, err := zipped.Write(testimage.Files(t, testimage.File{Name: "in/tar", Body: "tar\n", UID: 7}))
		testfleet.Check(t, err)
		testfleet.Check(t, zipped.Close())
		r.write("data.tgz", archive.String())
		r.write("one.txt", "one\n")
		r.write("secret.txt", "no")
		r.write(".dockerignore", "secret.txt")
		r.write("tree/linked/through", "through\n")
		built := r.build(everyInstruction, "--build-arg", "GIVEN=given")
		r.run(built, `echo $(id -u) $PWD $GREETING ${GIVEN-unset}; command -v tool; echo *
			cat seen note renamed /real/through unpacked/in/tar; stat -c '%u:%g %a' one.txt renamed /opt/bin/tool unpacked/in/tar /tmp/by-app`).
			Want(0, "1234 /srv/app hello global unset\n/opt/bin/tool\ncopied-group note one.txt renamed seen unpacked\n"+
				"given hello global arch\nbash\n\"hello global\"\none\nthrough\ntar\n1234:1234 750\n0:0 644\n1234:0 4755\n7:0 644\n1234:1234 644\n")
		found, err := f.Client(t).Snapshots(client.Options{User: "another"}).Find(context.Background(), r.user)
		if err != nil || found == nil || found.Config.Labels["kind"] != "test" || !slices.Equal(found.Config.Cmd, []string{"serve"}) {
			t.Errorf("another user finds %+v, %v; want it, with its label and command", found, err)
		}

		r.run(r.build("FROM "+r.user+"\nRUN echo $GREETING $(id -u) > /tmp/next"), "cat /tmp/next").Want(0, "hello global 1234\n")
		r.build("FROM "+r.user, "--user", "another").WantStatus(125).WantInStderr("another user has shared")
	})

	test("RunsOnlyWhatChanged", func(t *testing.T, r buildRig) {
		r.base = registry.Push(t, "moving:v1", testimage.Image{Layers: []testimage.Layer{shell}}).Tagged
		const dockerfile = "FROM BASE\nRUN echo @$((1))\nCOPY in /\nARG A\nRUN echo @$((2))"
		ran := func(want string, more ...string) string {
			t.Helper()
			built, got := r.build(dockerfile, more...), ""
			built.WantStatus(0)
			for line := range strings.Lines(built.Stderr) {
				if step, ok := strings.CutPrefix(strings.TrimSpace(line), "@"); ok {
					got += step
				}
			}
			if got != want {
				t.Errorf("with %q the steps %q ran, want %q", more, got, want)
			}
			return built.Stdout
		}
		r.write("in", "a")
		if first, again := ran("12"), ran(""); first != again {
			t.Errorf("a build that changed nothing gave %s, want %s", again, first)
		}
		ran("2", "--build-arg", "A=1")
		r.write("in", "b")
		ran("2")
		ran("12", "--no-cache")
		ran("12", "--user", "stranger", "--name", "strangers")
		f.Submit(t, "snapshot", "prune", "--user", "stranger").Want(0, "") // the unnamed ones that it sees are not its own
		f.Submit(t, "snapshot", "prune", "--user", "stranger", "--cache").WantStatus(0)
		ran("12", "--user", "stranger", "--name", "strangers")
		registry.Push(t, "moving:v1", testimage.Image{Layers: []testimage.Layer{shell}, Env: []string{"NEW=1"}})
		ran("12")
		r.build(dockerfile, "--profile", "other").WantStatus(125).WantInStderr("line 1", string(wire.CodePermissionDenied))
	})

	test("ExplainsAFailure", func(_ *testing.T, r buildRig) {
		r.build("FROM BASE\n\nRUN echo no $((6*7)) >&2; exit 3").Want(3, "").WantInStderr("no 42\n", "step_failed: line 3: RUN echo", "exit code 3")
		r.build("FROM BASE\nCOPY --chown=ghost Dockerfile /").WantStatus(125).WantInStderr("line 2", `"ghost"`)
		r.build("FROM BASE\nCOPY absent /").WantStatus(125).WantInStderr("line 2", `"absent"`)
		r.build("FROM --platform=linux/mips BASE").WantStatus(125).WantInStderr("line 1", "the sandbox is linux/")
		r.build("FROM BASE", "--profile", "plain").WantStatus(125).WantInStderr("policy.writable_root")
	})

	test("AsALineOfABatch", func(t *testing.T, r buildRig) {
		r.write("Other", "ARG B\nFROM $B AS wanted\nRUN echo from-$((6*7)) > /made\nFROM $B")
		cmd := f.Command("submit", "batch", "--user", r.user)
		cmd.Stdin = strings.NewReader(fmt.Sprintf(`{"op":"build","local":%q,"file":"Other","name":"batched","target":"wanted","build_args":{"B":%q}}
			{"op":"run","session":"s","from":"batched","command":"cat /made"}
			{"op":"destroy","session":"s"}`, r.dir, r.base))
		if out, err := cmd.Output(); err != nil || !bytes.Contains(out, []byte("from-42")) {
			t.Errorf("the batch gave %s, %v; want the built file", out, err)
		}
	})

	test("StopsAtAnInterrupt", func(t *testing.T, r buildRig) {
		cmd := f.Command("submit", r.args("FROM BASE\nRUN echo started; sleep 1000")...)
		stderr, err := cmd.StderrPipe()
		testfleet.Check(t, err)
		testfleet.Check(t, cmd.Start())
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			if lines.Text() == "started" {
				testfleet.Check(t, cmd.Process.Signal(os.Interrupt))
			}
		}
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 130 {
			t.Errorf("submit ended with %v, want 130", err)
		}
	})
}
