//go:build docker

// Package docker tests the Docker provider on a real engine. `make test-docker` runs it.
package docker

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"
	dockerclient "github.com/docker/docker/client"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var (
	bin, baseImage, pauseImage string
	engine                     *dockerclient.Client
	check                      = testfleet.Check
)

func TestMain(m *testing.M) {
	// Many of these tests wait out a timeout. A -parallel on the command line still wins.
	_ = flag.Set("test.parallel", "8")
	flag.Parse()
	for name, value := range map[string]*string{"SANDYARD_TEST_BIN": &bin, "TESTBED_IMAGE": &baseImage, "TESTBED_PAUSE_IMAGE": &pauseImage, "DOCKER_HOST": new(string)} {
		if *value = os.Getenv(name); *value == "" {
			fmt.Fprintf(os.Stderr, "%s is not set; `make test-docker` sets it\n", name)
			os.Exit(1)
		}
	}
	var err error
	if engine, err = dockerclient.NewClientWithOpts(dockerclient.FromEnv, dockerclient.WithAPIVersionNegotiation()); err == nil {
		_, err = engine.Info(context.Background())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// config has one profile, with a line of its own settings and the keys of its docker block.
func config(settings, keys string) string {
	return fmt.Sprintf("profiles:\n  default:\n    type: docker\n    %s\n    docker: {%s}\n", settings, keys)
}

func onImage(name string) string {
	return fmt.Sprintf("image: %q, language_runtimes: {python: [python3], bash: [bash]}", name)
}

func newSession(t *testing.T, settings, keys string, env ...string) *providertest.Session {
	return providertest.NewFleet(t, bin, config(settings, keys), env...).Session(t, "default")
}

func label(name, value string) filters.Args {
	return filters.NewArgs(filters.Arg("label", "sandyard.dev/"+name+"="+value))
}

func containers(t *testing.T, filter filters.Args) []container.Summary {
	t.Helper()
	list, err := engine.ContainerList(context.Background(), container.ListOptions{All: true, Filters: filter})
	check(t, err)
	return list
}

func volumes(t *testing.T, filter filters.Args) []*volume.Volume {
	t.Helper()
	list, err := engine.VolumeList(context.Background(), volume.ListOptions{Filters: filter})
	check(t, err)
	return list.Volumes
}

// containerOf returns a session's one container, apart from any that is measuring its volume.
func containerOf(t *testing.T, s *providertest.Session) container.InspectResponse {
	t.Helper()
	filter := label("scope", s.Scope().String())
	filter.Add("label", "sandyard.dev/shape")
	list := containers(t, filter)
	if len(list) != 1 {
		t.Fatalf("the session has %d containers, want 1", len(list))
	}
	c, err := engine.ContainerInspect(context.Background(), list[0].ID)
	check(t, err)
	return c
}

// startStranger starts a container that is not Sandyard's, until the test ends.
func startStranger(t *testing.T, image string, labels map[string]string, command ...string) string {
	t.Helper()
	c, err := engine.ContainerCreate(t.Context(), &container.Config{Image: image, Cmd: command, Labels: labels, Env: []string{"ITS_OWN=variable"}},
		&container.HostConfig{NetworkMode: "none"}, nil, nil, "")
	check(t, err)
	t.Cleanup(func() {
		check(t, engine.ContainerRemove(context.Background(), c.ID, container.RemoveOptions{Force: true}))
	})
	check(t, engine.ContainerStart(t.Context(), c.ID, container.StartOptions{}))
	return c.ID
}

func wantError(t *testing.T, r *client.Result, status wire.Status, code wire.Code, words string) {
	t.Helper()
	if r.Status != status || wire.CodeOf(r.Err()) != code || !strings.Contains(r.Error.Message, words) {
		t.Fatalf("got %s with %v, want %s with %s and %q", r.Status, r.Err(), status, code, words)
	}
}

func wantNotice(t *testing.T, r *client.Result, code wire.NoticeCode) {
	t.Helper()
	if len(r.Notices) != 1 || r.Notices[0].Code != code {
		t.Errorf("got %s with the notices %v and error %v, want %s", r.Status, r.Notices, r.Err(), code)
	}
}

// A relay makes the engine a remote one, on a loopback port that can be cut off.
type relay struct {
	host string

	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func startRelay(t *testing.T) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	r := &relay{host: "tcp://" + listener.Addr().String()}
	t.Cleanup(func() {
		listener.Close()
		r.setDown(true)
	})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(conn)
		}
	}()
	return r
}

func (r *relay) serve(conn net.Conn) {
	defer conn.Close()
	upstream, err := engine.Dialer()(context.Background())
	if err != nil {
		return
	}
	defer upstream.Close()
	r.mu.Lock()
	down := r.down
	r.conns = append(r.conns, conn)
	r.mu.Unlock()
	if !down {
		go func() {
			_, _ = io.Copy(upstream, conn)
			upstream.Close()
		}()
		_, _ = io.Copy(conn, upstream)
	}
}

func (r *relay) setDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = down
	for _, conn := range r.conns {
		conn.Close()
	}
	r.conns = nil
}
