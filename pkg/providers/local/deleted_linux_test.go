package local

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/common/diskusage"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
)

func TestWritableRoot_TheWorkerSeesDeletedFilesThatAreHeldOpen(t *testing.T) {
	t.Parallel()
	_, ref := push(t, file{Name: "old", Body: strings.Repeat("x", 1<<20)})
	box := hosttest.Open(t, hosttest.Provider(t, New, imageSettings(t, true)), providers.Ref{Image: ref.Tagged})
	// The image's file takes nothing of the sandbox's, and that in /dev/shm is not on the disk.
	box.Want(`exec 3>/gone 4>/workspace/gone 5>/dev/shm/gone 6>/named 7</old
for fd in 3 4 5 6; do head -c 1048576 /dev/urandom >&$fd; done
for f in /lent /workspace/lent; do head -c 1048576 /dev/urandom > $f; chown app $f; done
exec 8</lent 9</workspace/lent
rm /gone /workspace/gone /dev/shm/gone /old /lent /workspace/lent
sleep 600 >/dev/null 2>&1 &`, "")

	volume := box.Info().Volume
	lists, err := filepath.Glob("/proc/" + strconv.Itoa(volume.Guest()) + "/task/*/children")
	must(t, err)
	var pids []int
	for _, list := range lists {
		children, _ := os.ReadFile(list) // a thread may have ended
		for child := range strings.FieldsSeq(string(children)) {
			pid, err := strconv.Atoi(child)
			must(t, err)
			pids = append(pids, pid)
		}
	}
	if got := diskusage.OpenBy(pids, volume.Disk).DeletedBytes(); got < 4<<20 || got >= 5<<20 {
		t.Errorf("the processes %v hold %d deleted bytes, want 4 MiB", pids, got)
	}
}
