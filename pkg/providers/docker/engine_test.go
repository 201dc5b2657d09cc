package docker

import (
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/docker/cli/cli/config"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/api/types/volume"

	"github.com/sandyard-project/sandyard/internal/testing/testbin"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

// mockEngine answers every request with its description.
func mockEngine(t *testing.T, api string, info system.Info) *httptest.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Api-Version", api)
		_ = json.NewEncoder(w).Encode(info)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	return server
}

func TestConnect_AnyTLSVariableGivesVerifiedTLS(t *testing.T) {
	folder := t.TempDir()
	defer config.SetDir(config.Dir())
	config.SetDir(folder)
	plain, secure := mockEngine(t, "1.41", system.Info{}), mockEngine(t, "1.41", system.Info{})
	plain.Start()
	secure.StartTLS()
	if err := os.WriteFile(filepath.Join(folder, "ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	reach := func(address string) error {
		engine, err := connect("tcp://"+address, "")
		if err == nil {
			_, err = engine.Info(t.Context())
		}
		return err
	}
	variables := map[string]string{"DOCKER_TLS_VERIFY": "1", "DOCKER_TLS": "1", "DOCKER_CERT_PATH": folder}
	for name, value := range variables {
		for other := range variables {
			t.Setenv(other, "")
		}
		t.Setenv(name, value)
		address := secure.Listener.Addr().String()
		if err := reach(address); err != nil {
			t.Errorf("with %s, the engine of our CA: %v", name, err)
		}
		if err := reach(strings.Replace(address, "127.0.0.1", "localhost", 1)); err == nil || !strings.Contains(err.Error(), "certificate") {
			t.Errorf("with %s, a certificate for another name gave %v", name, err)
		}
		if reach(plain.Listener.Addr().String()) == nil {
			t.Errorf("with %s, plain HTTP was used", name)
		}
	}
}

func TestChooseRuntime_KnowsGVisorUnderAnyName(t *testing.T) {
	t.Parallel()
	info := system.Info{DefaultRuntime: "safe", Runtimes: map[string]system.RuntimeWithStatus{
		"runc": {Runtime: system.Runtime{Path: "runc"}}, "runsc-not": {Runtime: system.Runtime{Path: "/usr/bin/runc"}},
		"safe": {Runtime: system.Runtime{Path: "/usr/bin/runsc"}}, "shim": {Runtime: system.Runtime{Type: "io.containerd.runsc.v1"}}, "gvisor": {},
	}}
	for name, want := range map[string]bool{
		"": true, "gvisor": true, "shim": true, "io.containerd.runsc.v1": true, "runc": false, "runsc-not": false, "io.containerd.kata.v2": false,
	} {
		if _, got, err := chooseRuntime(name, info); got != want || err != nil {
			t.Errorf("%q is gVisor: %v (%v), want %v", name, got, err, want)
		}
	}
	if _, _, err := chooseRuntime("runsc", info); err == nil {
		t.Error("a runtime that the engine lacks was accepted")
	}
}

// onMock makes a provider on an engine that names its architecture as Podman does.
func onMock(t *testing.T, api, product string) (*provider, error) {
	bin, err := testbin.Programs()
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"DOCKER_TLS_VERIFY", "DOCKER_TLS", "DOCKER_CERT_PATH"} {
		t.Setenv(name, "")
	}
	server := mockEngine(t, api, system.Info{OSType: "linux", Architecture: runtime.GOARCH, OperatingSystem: product})
	server.Start()
	made, err := newProvider(t.Context(), providers.Settings{Guest: filepath.Join(bin, "guest"), Decode: func(into any) error {
		return json.Unmarshal([]byte(`{"Host": "tcp://`+server.Listener.Addr().String()+`"}`), into)
	}})
	p, _ := made.(*provider)
	return p, err
}

func TestMounts_NameNoPathOfTheEngineWhereItHasSubpaths(t *testing.T) {
	for api, want := range map[string]string{"1.44": "", "1.45": "workspace"} {
		p, err := onMock(t, api, "Debian")
		if err != nil {
			t.Fatal(err)
		}
		got := p.mounts(box{name: "box"}, volume.Volume{Mountpoint: "/data"})[1].VolumeOptions
		if got.Subpath != want || (got.DriverConfig == nil) != (want != "") {
			t.Errorf("with API %s the workspace is mounted with %+v, want the subpath %q", api, got, want)
		}
	}
	if _, err := onMock(t, "1.44", "Docker Desktop"); err == nil || !strings.Contains(err.Error(), "26 or later") {
		t.Errorf("an old Docker Desktop gave %v, want a refusal", err)
	}
}
