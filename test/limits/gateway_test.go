//go:build limits && linux

package limits

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/common/e2bapi"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestGatewayBodyAndUpload(t *testing.T) {
	f := start(t, config)
	keys := filepath.Join(t.TempDir(), "keys")
	url := rig.Gateway(t, f.command("gateway", "--api-key-file", keys))
	key, err := os.ReadFile(keys)
	testfleet.Check(t, err)

	var box e2bapi.Sandbox
	post := func(path, contentType string, body io.Reader, want int) []byte {
		t.Helper()
		r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url+path, body)
		r.Header.Set("Content-Type", contentType)
		r.Header.Set(e2bapi.HeaderAPIKey, strings.TrimSpace(string(key)))
		r.Header.Set(e2bapi.HeaderAccessToken, box.EnvdAccessToken)
		r.Header.Set(e2bapi.HeaderSandbox, box.SandboxID)
		reply, err := http.DefaultClient.Do(r)
		testfleet.Check(t, err)
		defer reply.Body.Close()
		text, _ := io.ReadAll(reply.Body)
		if reply.StatusCode != want {
			t.Fatalf("POST %s gave %s: %s; want %d", path, reply.Status, text, want)
		}
		return text
	}
	padded := func(size int) io.Reader { return strings.NewReader("{" + strings.Repeat(" ", size-2) + "}") }
	form := func(size int64) io.Reader {
		file, err := os.Open(f.zeros(size))
		testfleet.Check(t, err)
		t.Cleanup(func() { file.Close() })
		head := "--edge\r\nContent-Disposition: form-data; name=file; filename=big\r\n\r\n"
		return io.MultiReader(strings.NewReader(head), file, strings.NewReader("\r\n--edge--\r\n"))
	}

	post("/sandboxes", "application/json", padded(4*MiB+1), http.StatusRequestEntityTooLarge)
	testfleet.Check(t, json.Unmarshal(post("/sandboxes", "application/json", padded(4*MiB), http.StatusCreated), &box))
	post("/files", "multipart/form-data; boundary=edge", form(GiB+1), http.StatusRequestEntityTooLarge)
	post("/files", "multipart/form-data; boundary=edge", form(GiB), http.StatusOK)
	f.submit("run", "--session", box.SandboxID, "stat -c %s big").Want(0, "1073741824\n")
}
