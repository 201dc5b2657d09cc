package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestImage_ASlowPullIsShownAndHoldsUpNobodyElse(t *testing.T) {
	t.Parallel()
	registry := testimage.NewRegistry(t)
	image := registry.Push(t, "task:v1", testimage.Image{Layers: []testimage.Layer{testimage.Shell(t)}})
	f := newFleet(t, "worker: {concurrency: 1}\nprofiles: {default: {policy: {images: ['"+registry.Host+"/*']}}}")
	proceed := make(chan struct{})
	registry.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.Contains(r.URL.Path, "/blobs/") {
			select {
			case <-proceed:
			case <-r.Context().Done():
			}
		}
		return false
	})
	command := f.Command("submit", "run", "--session", "slow", "--image", image.Tagged, "--json", "--", "true")
	stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	check(t, err)
	defer stderr.Close()
	command.Stderr = stderr
	slow := providertest.Start(t, command)
	providertest.Eventually(t, "progress", func() bool { return strings.Contains(readFile(t, stderr.Name()), "pulling") })
	f.Submit(t, "run", "--", "echo other").Want(0, "other\n")
	close(proceed)
	slow.Wait().WantStatus(0).WantInStdout(`"image":"` + image.Pinned + `"`)

	f.Submit(t, "run", "--session", "slow", "--as", "agent", "--", "true").WantStatus(0)
	f.Submit(t, "run", "--session", "slow", "--as", "root", "--", "true").WantStatus(125).WantInStderr("writable_root")
	f.Submit(t, "run", "--session", "new", "--image", registry.Host+"/missing", "--json", "--", "true").
		WantStatus(125).WantInStdout(`"code":"not_found"`, registry.Host+"/missing")
}

func TestImage_ABatchRunsNoLineWithoutItsSessionsImage(t *testing.T) {
	t.Parallel()
	registry := testimage.NewRegistry(t)
	image := registry.Push(t, "task:v1", testimage.Image{Layers: []testimage.Layer{testimage.Shell(t)}})
	f := newFleet(t, "profiles: {default: {policy: {images: ['"+registry.Host+"/task:*']}}}")
	lines := []struct{ session, image, want string }{
		{"a", image.Tagged, image.Pinned},
		{"a", registry.Host + "/denied", "permission_denied"},
		{"a", "", image.Pinned},
		{"b", registry.Host + "/denied", "permission_denied"},
		{"b", "", "not_found"},
		{"b", image.Tagged, image.Pinned},
		{"b", "", image.Pinned},
	}
	var input strings.Builder
	for _, l := range lines {
		input.WriteString(strings.Replace(fmt.Sprintf(`{"op":"run","command":"true","session":%q,"image":%q}`+"\n", l.session, l.image), `,"image":""`, "", 1))
	}
	batch := f.Command("submit", "batch")
	batch.Stdin = strings.NewReader(input.String())
	answered := 0
	for text := range strings.Lines(providertest.Start(t, batch).Wait().WantStatus(125).Stdout) {
		var result struct {
			Line  int
			Image string
			Error struct{ Code string }
		}
		check(t, json.Unmarshal([]byte(text), &result))
		wantEqual(t, fmt.Sprint("line ", result.Line), result.Image+result.Error.Code, lines[result.Line-1].want)
		answered++
	}
	wantEqual(t, "the answers", answered, len(lines))
}
