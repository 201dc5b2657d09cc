package local

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
)

func TestTemp_AJobCannotRedirectAShareThatLiesInIt(t *testing.T) {
	t.Parallel()
	parent, err := os.MkdirTemp("/tmp", "share-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(parent)) })
	settings, shared := hosttest.Settings(t), filepath.Join(parent, "shared")
	must(t, os.Mkdir(shared, 0o755))
	must(t, os.WriteFile(shared+"/note", []byte("shown\n"), 0o644))
	settings.Limits.ReadPaths = []string{shared}
	p := hosttest.Provider(t, New, settings)

	box := hosttest.Open(t, p, providers.Ref{})
	for _, obstacle := range []string{"ln -s /workspace", "touch", "mkdir -m 0"} {
		box.Want(fmt.Sprintf(`mv %s "$(mktemp -d)" && %s %[1]s && chmod 0 /tmp`, parent, obstacle), "")
		must(t, p.Stop(t.Context(), box.Info().Handle))
		box = hosttest.Open(t, p, providers.Ref{})
		box.Want("ls /workspace; cat "+shared+"/note", "shown\n")
	}
}
