package hosted

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A fakeDaytona has the service's traps: merged and lossy output, no stdin, whole
// seconds, a 408 with no output, states that take time, pages, throttling, and lost replies.
type fakeDaytona struct {
	URL, dir string
	// Of every so many calls one is throttled, and of every so many commands one loses its reply. Zero is never.
	throttleEvery, loseEvery   int64
	calls, commands, refreshes atomic.Int64

	// enforces takes the network from a sandbox that asks for any restriction, as the higher billing tiers would.
	enforces atomic.Bool
	// cutOff returns the command that enters the network namespace of those sandboxes.
	cutOff func() (string, error)

	mu        sync.Mutex
	sandboxes map[string]*daytonaSandbox
}

type daytonaSandbox struct {
	ID                 string            `json:"id"`
	Name               string            `json:"name"`
	State              string            `json:"state"`
	Labels             map[string]string `json:"labels"`
	Env                map[string]string `json:"env"`
	ToolboxProxyURL    string            `json:"toolboxProxyUrl"`
	AutoStopInterval   int               `json:"autoStopInterval"`
	AutoDeleteInterval *int              `json:"autoDeleteInterval"`
	NetworkBlockAll    bool              `json:"networkBlockAll"`
	DomainAllowList    string            `json:"domainAllowList"`

	machine machine
	next    string // the state after one more look
	frozen  bool
}

func newFakeDaytona(t *testing.T, throttleEvery, loseEvery int64) *fakeDaytona {
	f := &fakeDaytona{dir: t.TempDir(), throttleEvery: throttleEvery, loseEvery: loseEvery, sandboxes: map[string]*daytonaSandbox{}}
	f.cutOff = sync.OnceValues(func() (string, error) { return loopbackOnly(t) })
	mux := http.NewServeMux()
	mux.HandleFunc("POST /api/sandbox", f.create)
	mux.HandleFunc("GET /api/sandbox", f.list)
	mux.HandleFunc("GET /api/sandbox/{id}", f.control(func(b *daytonaSandbox) bool { b.State, b.next = cmp.Or(b.next, b.State), ""; return true }))
	mux.HandleFunc("POST /api/sandbox/{id}/last-activity", f.control(func(*daytonaSandbox) bool { f.refreshes.Add(1); return true }))
	mux.HandleFunc("POST /api/sandbox/{id}/start", f.control(func(b *daytonaSandbox) bool { return b.move("stopped", "starting", "started") }))
	mux.HandleFunc("POST /api/sandbox/{id}/stop", f.control(func(b *daytonaSandbox) bool { return b.move("started", "stopping", "stopped") }))
	mux.HandleFunc("DELETE /api/sandbox/{id}", f.control(func(b *daytonaSandbox) bool {
		b.move(b.State, "destroying", "destroyed")
		delete(f.sandboxes, b.ID)
		return os.RemoveAll(string(b.machine)) == nil
	}))
	mux.HandleFunc("POST /toolbox/{id}/process/execute", f.toolbox(f.execute))
	mux.HandleFunc("POST /toolbox/{id}/files/bulk-upload", f.toolbox(upload))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch given := r.Header.Get("Authorization"); {
		case given != "Bearer "+apiKey:
			daytonaError(w, http.StatusUnauthorized, "unknown credentials: "+given)
		case f.throttleEvery > 0 && f.calls.Add(1)%f.throttleEvery == 0:
			daytonaError(w, http.StatusTooManyRequests, "slow down")
		default:
			mux.ServeHTTP(w, r)
		}
	}))
	f.URL = server.URL
	t.Cleanup(func() {
		for _, b := range f.all() {
			b.machine.halt()
		}
		server.Close()
	})
	return f
}

func daytonaError(w http.ResponseWriter, status int, message string) {
	answer(w, status, map[string]any{"statusCode": status, "message": message, "error": http.StatusText(status)})
}

func (b *daytonaSandbox) move(from, through, to string) bool {
	if b.State != from {
		return false
	}
	b.State, b.next, b.frozen = through, to, false
	b.machine.halt()
	return true
}

func (f *fakeDaytona) all() (all []daytonaSandbox) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(f.sandboxes)) {
		all = append(all, *f.sandboxes[id])
	}
	return all
}

func (f *fakeDaytona) find(idOrName string) *daytonaSandbox {
	for _, b := range f.sandboxes {
		if b.ID == idOrName || b.Name == idOrName {
			return b
		}
	}
	return nil
}

func (f *fakeDaytona) create(w http.ResponseWriter, r *http.Request) {
	b := &daytonaSandbox{}
	err := json.NewDecoder(r.Body).Decode(b)
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case err != nil || strings.Count(b.DomainAllowList, ",") >= 10:
		daytonaError(w, http.StatusBadRequest, "whole minutes, and at most 10 domains")
	case f.find(b.Name) != nil:
		daytonaError(w, http.StatusConflict, "the name is taken")
	default:
		b.ID, b.State, b.next, b.ToolboxProxyURL = strings.ToLower(rand.Text()), "creating", "started", f.URL+"/toolbox"
		b.Name, b.machine, f.sandboxes[b.ID] = cmp.Or(b.Name, b.ID), machine(filepath.Join(f.dir, b.ID)), b
		answer(w, http.StatusOK, b)
	}
}

func (f *fakeDaytona) list(w http.ResponseWriter, r *http.Request) {
	const pageSize = 5
	var labels map[string]string
	_ = json.Unmarshal([]byte(r.FormValue("labels")), &labels) // none is no filter
	items, next := []daytonaSandbox{}, (*string)(nil)
	for _, b := range f.all() {
		matches := b.ID > r.FormValue("cursor")
		for name, value := range labels {
			matches = matches && b.Labels[name] == value
		}
		if matches && len(items) == pageSize {
			next = &items[pageSize-1].ID
		} else if matches {
			items = append(items, b)
		}
	}
	answer(w, http.StatusOK, map[string]any{"items": items, "nextCursor": next})
}

func (f *fakeDaytona) control(act func(*daytonaSandbox) bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		defer f.mu.Unlock()
		switch b := f.find(r.PathValue("id")); {
		case b == nil:
			daytonaError(w, http.StatusNotFound, "no such sandbox")
		case !act(b):
			daytonaError(w, http.StatusConflict, "the sandbox is "+b.State)
		default:
			answer(w, http.StatusOK, b)
		}
	}
}

func (f *fakeDaytona) toolbox(serve func(*daytonaSandbox, http.ResponseWriter, *http.Request)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		b := *cmp.Or(f.find(r.PathValue("id")), &daytonaSandbox{})
		f.mu.Unlock()
		switch {
		case b.State != "started":
			daytonaError(w, http.StatusBadRequest, "the sandbox is not started")
		case b.frozen:
			_, _ = io.Copy(io.Discard, r.Body) // or the server would not see the caller go
			<-r.Context().Done()
		default:
			serve(&b, w, r)
		}
	}
}

func (f *fakeDaytona) execute(b *daytonaSandbox, w http.ResponseWriter, r *http.Request) {
	var request struct {
		Command string
		Timeout uint32
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		daytonaError(w, http.StatusBadRequest, err.Error())
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(time.Duration(request.Timeout)*time.Second, time.Hour))
	defer cancel()
	command := request.Command
	if f.enforces.Load() && (b.NetworkBlockAll || b.DomainAllowList != "") {
		enter, err := f.cutOff()
		if err != nil {
			daytonaError(w, http.StatusBadRequest, err.Error())
			return
		}
		command = "exec " + enter + " sh -c '" + strings.ReplaceAll(command, "'", `'\''`) + "'"
	}
	cmd := b.machine.shell(ctx, command)
	output, _ := cmd.CombinedOutput() // the exit code is the outcome
	switch {
	case ctx.Err() != nil:
		answer(w, http.StatusRequestTimeout, map[string]any{"statusCode": 408, "message": "timed out", "code": "PROCESS_EXECUTION_TIMEOUT"})
	case f.loseEvery > 0 && f.commands.Add(1)%f.loseEvery == 0:
		daytonaError(w, http.StatusBadGateway, "the command ran, and its reply was lost")
	default:
		answer(w, http.StatusOK, map[string]any{"exitCode": cmd.ProcessState.ExitCode(), "result": string(output)})
	}
}

// loopbackOnly makes a network namespace that lasts until the test ends, so that one job
// can reach an earlier one's server. It returns the command that enters it.
func loopbackOnly(t *testing.T) (string, error) {
	const hold = `
import fcntl, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
print(flush=True)
sys.stdin.read()`
	unshare, enter := []string{"--net"}, "nsenter --net"
	if os.Geteuid() != 0 {
		unshare, enter = append(unshare, "--map-current-user", "--keep-caps"), enter+" --user --preserve-credentials"
	}
	holder := exec.Command("unshare", append(unshare, "python3", "-c", hold)...)
	holder.Stderr = os.Stderr
	stdin, err1 := holder.StdinPipe()
	stdout, err2 := holder.StdoutPipe()
	if err := errors.Join(err1, err2, holder.Start()); err != nil {
		return "", err
	}
	t.Cleanup(func() {
		stdin.Close()
		_ = holder.Wait() // a failure shows in the read below
	})
	_, err := stdout.Read(make([]byte, 1))
	return fmt.Sprint(enter, " --target ", holder.Process.Pid), err
}

func upload(b *daytonaSandbox, w http.ResponseWriter, r *http.Request) {
	m := b.machine
	file, _, err := r.FormFile("files[0].file")
	if err != nil {
		daytonaError(w, http.StatusBadRequest, err.Error())
		return
	}
	defer file.Close()
	path := filepath.Join(string(m), filepath.Clean("/"+strings.TrimPrefix(r.FormValue("files[0].path"), string(m))))
	content, err := io.ReadAll(file)
	if err = errors.Join(err, os.WriteFile(path, content, 0o644)); err != nil {
		daytonaError(w, http.StatusBadRequest, err.Error())
		return
	}
	answer(w, http.StatusOK, map[string]any{})
}
