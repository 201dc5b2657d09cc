package docker

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"testing"
	"time"

	dockercontainer "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/volume"
	"github.com/docker/docker/client"
)

func TestPrune_RemovesAHalfCopyThatNobodyNeedsOrWrites(t *testing.T) {
	t.Parallel()
	of := func(image string) map[string]string { return map[string]string{labelRootImage: image} }
	now, longAgo := time.Now().Unix(), time.Now().Add(-2*pullTimeout).Unix()
	containers := []dockercontainer.Summary{
		{ID: "reads-half", ImageID: "half", Labels: of("half"), Created: longAgo},
		{ID: "reads-pinned", ImageID: "pinned", Labels: of("pinned"), Created: longAgo},
		{ID: "reads-busy", ImageID: "busy", Labels: of("busy"), Created: now},
		{ID: "checks-whole", ImageID: emptyImage, Labels: of("whole"), Created: longAgo},
	}
	volumes := []*volume.Volume{{Name: "box"}, {Name: "box" + pinSuffix, Labels: of("pinned")}}
	for _, image := range []string{"half", "pinned", "busy", "whole"} {
		volumes = append(volumes, &volume.Volume{Name: copyName("node", image), Labels: of(image)})
	}
	removals := make(chan string, len(containers)+len(volumes))
	answers := map[string]any{"/v1.41/containers/json": containers, "/v1.41/volumes": volume.ListResponse{Volumes: volumes}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			removals <- path.Base(r.URL.Path)
		}
		_ = json.NewEncoder(w).Encode(answers[r.URL.Path]) // so it has every image
	}))
	defer server.Close()
	engine, err := client.NewClientWithOpts(client.WithHost("tcp://"+server.Listener.Addr().String()), client.WithVersion("1.41"))
	if err != nil {
		t.Fatal(err)
	}

	err = (&rootStore{engine: &daemon{Client: engine}, owner: "node"}).prune(t.Context())
	var removed []string
	for len(removals) > 0 {
		removed = append(removed, <-removals)
	}
	if want := []string{"reads-half", "reads-pinned", "checks-whole", copyName("node", "half")}; err != nil || !slices.Equal(removed, want) {
		t.Errorf("removed %q (%v), want %q", removed, err, want)
	}
}
