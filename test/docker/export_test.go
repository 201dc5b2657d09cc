//go:build docker

package docker

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestExport_RunsInDockerAndDockerSaveIsImported(t *testing.T) {
	t.Parallel()
	registry := newRootRegistry(t)
	base := ownImage(t, testimage.Shell(t, "cat", "rm"), testimage.Files(t, testimage.File{Name: "of-the-base", Body: "base\n"}, testimage.File{Name: "removed"}))
	base.Compression = "gzip"
	ref := registry.Push(t, "exported:v1", base)
	fleet := providertest.NewFleet(t, bin, config(fmt.Sprintf(`policy: {images: ["%s/*"], writable_root: true}`, registry.Host), ""))
	t.Cleanup(func() {
		for _, session := range []string{"s", "back"} {
			fleet.Submit(t, "destroy", session).WantStatus(0)
		}
	})
	const change = "echo root > /of-the-root; echo work > /workspace/kept; rm /removed; echo home > ~/note; echo tmp > /tmp/note"
	fleet.Submit(t, "run", "--session", "s", "--image", ref.Tagged, change).WantStatus(0)
	id := strings.TrimSpace(fleet.Submit(t, "snapshot", "create", "--session", "s").WantStatus(0).Stdout)
	exported := filepath.Join(t.TempDir(), "snapshot.tar")
	fleet.Submit(t, "snapshot", "export", id, exported).WantStatus(0)

	archive, err := os.Open(exported)
	check(t, err)
	defer archive.Close()
	loaded, err := engine.ImageLoad(t.Context(), archive)
	check(t, err)
	said, err := io.ReadAll(loaded.Body)
	check(t, err)
	name := "sandyard-snapshot:" + id
	if !bytes.Contains(said, []byte("Loaded image: "+name)) {
		t.Fatalf("docker load said %s", said)
	}
	t.Cleanup(func() {
		_, err := engine.ImageRemove(context.Background(), name, image.RemoveOptions{Force: true})
		check(t, err)
	})
	const show = "cat /of-the-base /of-the-root /workspace/* ~/note /tmp/note; [ -e /removed ] || echo $MADE_FOR"
	want := "base\nroot\nwork\nhome\ntmp\n" + t.Name() + "\n"
	if got := outputIn(t, name, show); got != want {
		t.Errorf("in Docker the image shows %q, want %q", got, want)
	}

	fleet.Submit(t, "snapshot", "import", exported, "--name", "back").WantStatus(0)
	fleet.Submit(t, "run", "--session", "back", "--from", "back", show).Want(0, want)

	saved, err := engine.ImageSave(t.Context(), []string{name})
	check(t, err)
	defer saved.Close()
	data, err := io.ReadAll(saved)
	check(t, err)
	check(t, os.WriteFile(exported, data, 0o600))
	fleet.Submit(t, "snapshot", "import", exported, "--json").WantStatus(0)
}

// outputIn runs a shell command in a container of an image.
func outputIn(t *testing.T, name, command string) string {
	made, err := engine.ContainerCreate(t.Context(), &container.Config{Image: name, Cmd: []string{"sh", "-c", command}}, &container.HostConfig{NetworkMode: "none"}, nil, nil, "")
	check(t, err)
	defer func() { check(t, engine.ContainerRemove(t.Context(), made.ID, container.RemoveOptions{Force: true})) }()
	attached, err := engine.ContainerAttach(t.Context(), made.ID, container.AttachOptions{Stream: true, Stdout: true, Stderr: true})
	check(t, err)
	defer attached.Close()
	check(t, engine.ContainerStart(t.Context(), made.ID, container.StartOptions{}))
	var output strings.Builder
	_, err = stdcopy.StdCopy(&output, &output, attached.Reader)
	check(t, err)
	return output.String()
}
