//go:build docker

package docker

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestWorkerWhoseEngineIsUnreachableDoesNotStart(t *testing.T) {
	t.Parallel()
	missing := "unix://" + filepath.Join(os.TempDir(), "sandyard-no-engine.sock")
	fleet := providertest.NewFleet(t, bin, config("", "host: "+missing))
	fleet.Worker(t, "check").WantStatus(1).WantInStderr(missing).WantInStderr("does not answer")
	fleet.Submit(t, "run", "--", "true").WantStatus(125).WantInStderr("does not answer")

	fleet.Configure(t, config("", "runtime: nope"))
	fleet.Worker(t, "check").WantStatus(1).WantInStderr(`no runtime "nope"`)
}

func TestEngineThatIsLostAndBackLosesNothing(t *testing.T) {
	t.Parallel()
	remote := startRelay(t)
	s := newSession(t, "", onImage(baseImage)+", host: "+remote.host)
	s.Want("echo kept > /dev/shm/f", "")

	remote.setDown(true)
	other := s.Fleet.Session(t, "default")
	if r := other.Do(client.Command("true"), client.Options{}); wire.CodeOf(r.Err()) != wire.CodeProviderUnavailable || !r.Error.Retryable {
		t.Errorf("got %s with %v, want a retryable %s", r.Status, r.Err(), wire.CodeProviderUnavailable)
	}
	remote.setDown(false)
	other.Want("echo back", "back\n")
	s.Want("cat /dev/shm/f", "kept\n")

	// A job goes on through an outage, with more output than the stream holds.
	printed, stdout := io.Pipe()
	go func() {
		_, _ = printed.Read(make([]byte, 1))
		remote.setDown(true)
		remote.setDown(false)
		_, _ = io.Copy(io.Discard, printed)
	}()
	r := s.Do(client.Command("echo x >> tally; echo up; sleep 1; seq 500000; exit 7"), client.Options{Stdout: stdout})
	if stdout.Close(); r.Status != wire.StatusCompleted || r.ExitCode != 7 {
		t.Errorf("got %s with exit code %d and %v, want the job's real result", r.Status, r.ExitCode, r.Err())
	}
	s.Want("cat tally", "x\n")
}

func TestRemoteEnginesVolumeIsMeasuredFromOutside(t *testing.T) {
	t.Parallel()
	s := newSession(t, "policy: {disk_mb: 16}", onImage(baseImage)+", host: "+startRelay(t).host)
	r := s.Do(client.Command("mkdir shut && exec 3>shut/big && chmod 0 shut && head -c 32000000 /dev/urandom >&3 && sleep 100"), client.Options{})
	wantError(t, r, wire.StatusFailed, wire.CodeQuotaExceeded, "16 MiB")
	s.OK(client.Remove("shut"))
	s.Want("echo freed", "freed\n")
}

func TestCurrentDockerContextIsHonoured(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	meta := fmt.Sprintf(`{"Name":"far","Metadata":{},"Endpoints":{"docker":{"Host":%q,"SkipTLSVerify":false}}}`, startRelay(t).host)
	check(t, statedir.Write(filepath.Join(dir, "contexts", "meta", fmt.Sprintf("%x", sha256.Sum256([]byte("far"))), "meta.json"), []byte(meta)))
	check(t, statedir.Write(filepath.Join(dir, "config.json"), []byte(`{"currentContext":"far"}`)))
	env := []string{"DOCKER_HOST=", "DOCKER_CONTEXT=", "DOCKER_CONFIG=" + dir}

	s := newSession(t, "", onImage(baseImage), env...)
	s.Want("echo there", "there\n")
	containerOf(t, s)
	providertest.NewFleet(t, bin, config("", "context: nope"), env...).Worker(t, "check").WantStatus(1).WantInStderr(`context "nope"`)
}
