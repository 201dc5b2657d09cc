//go:build images

package images

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

// taskDockerfile is written as a benchmark's tasks are.
const taskDockerfile = `# syntax=docker/dockerfile:1
ARG BASE
FROM $BASE AS fixtures
WORKDIR /src
COPY rows.txt .
RUN mkdir /out && sort -r rows.txt > /out/sorted && tar -czf /out/rows.tgz rows.txt

FROM $BASE
ARG DEBIAN_FRONTEND=noninteractive USER=dev
RUN --mount=type=cache,target=/var/cache/lists,sharing=locked \
    apt-get update --error-on=any > /var/cache/lists/log \
    # a comment within the command
 && apt-get install -y --no-install-recommends sudo \
 && rm -rf /var/lib/apt/lists/* \
 && useradd -m -u 1000 $USER && echo "$USER ALL=(ALL) NOPASSWD: ALL" > /etc/sudoers.d/$USER
ENV PATH=/home/$USER/bin:$PATH
USER $USER
WORKDIR /workspace/task
COPY --from=fixtures --chown=$USER /out/ ./
RUN <<END
set -e
mkdir ~/bin
echo 'cat sorted' > ~/bin/solve
sudo install -m 755 ~/bin/solve ~/bin/answer
END
`

func testBuild(t *testing.T, f *providertest.Fleet, debian string) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "rows.txt"), []byte("a\nb\n"), 0o644))
	build := func(dockerfile string) providertest.Outcome {
		check(t, os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o644))
		return f.Submit(t, "build", dir, "--name", "task", "--build-arg", "BASE="+debian)
	}
	build(taskDockerfile).WantStatus(0)
	f.Submit(t, "run", "--session", f.Session(t, "default").Name, "--from", "task", "--", "echo $(id -un) $PWD $(sudo id -un) $(answer) $(stat -c %U . *)").
		Want(0, "dev /workspace/task root b a dev dev dev\n")

	const denied = `RUN echo 'deb http://denied.localhost ./' | sudo tee /etc/apt/sources.list && sudo apt-get update --error-on=any -o Acquire::Retries=0`
	build(taskDockerfile+denied).Want(100, "").WantInStderr("cached", "egress_denied", "denied.localhost", "step_failed: line 26")
}
