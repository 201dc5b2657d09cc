package pause

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/process"
)

// pauserVariable has the test binary pause a sandbox and then wait to be killed.
const pauserVariable = "SANDYARD_TEST_PAUSE"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !happened(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// A scene has a job that keeps forking others to add to a file, and one that has stopped itself.
type scene struct {
	Sandbox
	dir string
}

func (s scene) written() int64 {
	info, err := os.Stat(filepath.Join(s.dir, "log"))
	if err != nil {
		return 0
	}
	return info.Size()
}

func (s scene) wantRunning(t *testing.T) {
	t.Helper()
	before := s.written()
	eventually(t, "the job to write", func() bool { return s.written() > before })
	eventually(t, "the other job to be stopped", func() bool {
		pid, _ := os.ReadFile(filepath.Join(s.dir, "stopped"))
		state, _, _ := readStat("/proc/" + string(pid))
		return state == "T"
	})
}

// inEachWay skips a freezer that this user cannot make.
func inEachWay(t *testing.T, test func(*testing.T, scene)) {
	t.Parallel()
	for way, hierarchy := range map[string]string{"signals": "", "v1": "/sys/fs/cgroup/freezer", "v2": "/sys/fs/cgroup/unified"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			s := scene{dir: t.TempDir()}
			s.Record = filepath.Join(s.dir, "paused")
			group, join := filepath.Join(hierarchy, "sandyard-test-"+rand.Text()), ":"
			if hierarchy != "" && os.Mkdir(group, 0o755) != nil {
				t.Skip("no such cgroup can be made")
			}
			switch way {
			case "v1":
				s.Freezer = group
			case "v2":
				s.Cgroup, join = group, "echo 0 > "+group+"/cgroup.procs"
			}
			guest := exec.Command("sh", "-c", fmt.Sprintf(`(%s; while :; do (echo x >> log); sleep 0.005; done) &
				sh -c 'printf $$ > stopped; kill -STOP $$' & wait`, join))
			guest.Dir, guest.SysProcAttr = s.dir, &syscall.SysProcAttr{Setsid: true}
			must(t, guest.Start())
			t.Cleanup(func() {
				must(t, Resume(s.Record))
				_ = syscall.Kill(-guest.Process.Pid, syscall.SIGKILL)
				_ = guest.Wait()
				eventually(t, "the cgroup to be empty", func() bool { return hierarchy == "" || unlessGone(syscall.Rmdir(group)) == nil })
			})
			var err error
			s.Guest, err = process.Identify(guest.Process.Pid)
			must(t, err)
			s.wantRunning(t)
			test(t, s)
		})
	}
}

func TestDuring_HoldsJobsAndThenLeavesThemAsTheyWere(t *testing.T) {
	inEachWay(t, func(t *testing.T, s scene) {
		must(t, s.During(t.Context(), func() error {
			before := s.written()
			time.Sleep(50 * time.Millisecond) // several of the job's rounds
			if after := s.written(); after != before {
				t.Errorf("the file grew from %d to %d bytes", before, after)
			}
			return nil
		}))
		s.wantRunning(t)
	})
}

func TestDuring_EndsWhenItsProcessIsKilled(t *testing.T) {
	if described := os.Getenv(pauserVariable); described != "" {
		var s Sandbox
		must(t, json.Unmarshal([]byte(described), &s))
		must(t, s.During(t.Context(), func() error {
			fmt.Println("paused")
			time.Sleep(time.Minute)
			return nil
		}))
		return
	}
	name := t.Name()
	inEachWay(t, func(t *testing.T, s scene) {
		described, err := json.Marshal(s.Sandbox)
		must(t, err)
		pauser := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run", name)
		pauser.Env = []string{pauserVariable + "=" + string(described)}
		said, err := pauser.StdoutPipe()
		must(t, err)
		must(t, pauser.Start())
		line, _ := bufio.NewReader(said).ReadString('\n')
		must(t, pauser.Process.Kill())
		_ = pauser.Wait()
		if line != "paused\n" {
			t.Fatalf("the pauser said %q", line)
		}
		eventually(t, "the record to go", func() bool {
			_, err := os.Stat(s.Record)
			return err != nil
		})
		s.wantRunning(t)
	})
}
