package hosted

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	instanceID = "i-0123456789abcdef0"
	workerKey  = "AKIDWORKER"
	rolePrefix = "arn:aws:iam::000000000000:role/"
)

// awsEnv leaves the SDK nothing to look for in files or in instance metadata.
var awsEnv = []string{
	"AWS_ACCESS_KEY_ID=" + workerKey, "AWS_SECRET_ACCESS_KEY=secret", "AWS_SESSION_TOKEN=", "AWS_PROFILE=", "AWS_REGION=eu-west-1",
	"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true", "AWS_DEFAULTS_MODE=legacy",
}

// A fakeSSM is Run Command on one instance, and STS. It has the service's traps: output that
// is cut and comes only at the end, a limit on input, late invocations, throttling, a 500
// after the command was accepted, and the exit codes 194 and 137.
// The roles "ada" and "eve" can be assumed, and eve's may send no command.
type fakeSSM struct {
	URL                      string
	machine                  machine
	throttleEvery, loseEvery int
	running                  sync.WaitGroup
	// slots, unless nil, bounds the commands that run at once.
	slots chan struct{}

	mu           sync.Mutex
	calls, sends int
	losses       map[string]int
	senders      map[string]bool // access keys
	invocations  map[string]*invocation
}

type invocation struct {
	Status, StatusDetails                       string
	ResponseCode                                int
	StandardOutputContent, StandardErrorContent string

	visible time.Time
}

type ssmRequest struct {
	CommandID, DocumentName string
	InstanceIDs             []string
	TimeoutSeconds          int
	Parameters              map[string][]string
}

func newFakeSSM(t *testing.T, throttleEvery, loseEvery int) *fakeSSM {
	f := &fakeSSM{
		machine: machine(t.TempDir()), throttleEvery: throttleEvery, loseEvery: loseEvery,
		losses: map[string]int{}, senders: map[string]bool{}, invocations: map[string]*invocation{},
	}
	server := httptest.NewServer(f)
	f.URL = server.URL
	t.Cleanup(func() {
		server.Close()
		f.machine.halt()
		f.running.Wait()
		f.machine.halt()
	})
	return f
}

func ssmError(w http.ResponseWriter, status int, kind string) {
	answer(w, status, map[string]string{"__type": kind, "message": kind})
}

func (f *fakeSSM) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	operation, isSSM := strings.CutPrefix(r.Header.Get("X-Amz-Target"), "AmazonSSM.")
	if !isSSM {
		assumeRole(w, r)
		return
	}
	_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	key, _, _ := strings.Cut(credential, "/")
	var request ssmRequest
	body, _ := io.ReadAll(r.Body) // the decoding fails
	err := json.Unmarshal(body, &request)

	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls++
	switch found := f.invocations[request.CommandID]; {
	case err != nil:
		ssmError(w, http.StatusBadRequest, "SerializationException")
	case f.throttleEvery > 0 && f.calls%f.throttleEvery == 0:
		ssmError(w, http.StatusBadRequest, "ThrottlingException")
	case key != workerKey && key != "ada":
		ssmError(w, http.StatusBadRequest, "AccessDeniedException")
	case len(body) > 64_000:
		ssmError(w, http.StatusBadRequest, "MaxDocumentSizeExceeded")
	case operation == "SendCommand":
		f.senders[key] = true
		f.send(w, request)
	case operation == "CancelCommand": // the process may survive, and here does
		answer(w, http.StatusOK, struct{}{})
	case found == nil || time.Now().Before(found.visible):
		ssmError(w, http.StatusBadRequest, "InvocationDoesNotExist")
	default:
		answer(w, http.StatusOK, found)
	}
}

func (f *fakeSSM) send(w http.ResponseWriter, request ssmRequest) {
	if len(request.InstanceIDs) != 1 || request.InstanceIDs[0] != instanceID {
		ssmError(w, http.StatusBadRequest, "InvalidInstanceId")
		return
	}
	if request.DocumentName != "AWS-RunShellScript" || request.TimeoutSeconds < 30 {
		ssmError(w, http.StatusBadRequest, "ValidationException")
		return
	}
	seconds, _ := strconv.Atoi(strings.Join(request.Parameters["executionTimeout"], ""))
	if seconds < 5 {
		seconds = 3600
	}
	f.sends++
	id, now := rand.Text(), &invocation{Status: "InProgress", ResponseCode: -1, visible: time.Now().Add(time.Duration(f.sends%3) * 40 * time.Millisecond)}
	f.invocations[id] = now
	f.running.Go(func() {
		if f.slots != nil {
			f.slots <- struct{}{}
			defer func() { <-f.slots }()
		}
		ended := f.run(strings.Join(request.Parameters["commands"], "\n"), time.Duration(seconds)*time.Second)
		f.mu.Lock()
		defer f.mu.Unlock()
		ended.visible = now.visible
		*now = ended
	})
	// Beside another caller, the turns could otherwise fall so that one script meets every loss.
	if script := fmt.Sprint(request.Parameters); f.loseEvery > 0 && f.sends%f.loseEvery == 0 && f.losses[script] < 3 {
		f.losses[script]++
		ssmError(w, http.StatusInternalServerError, "InternalServerError")
		return
	}
	answer(w, http.StatusOK, map[string]any{"Command": map[string]string{"CommandId": id}})
}

func (f *fakeSSM) run(script string, limit time.Duration) invocation {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := f.machine.shell(ctx, script)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run() // the exit code is the outcome
	ended := invocation{
		Status: "Failed", ResponseCode: cmd.ProcessState.ExitCode(),
		StandardOutputContent: fmt.Sprintf("%.24000s", &stdout), StandardErrorContent: fmt.Sprintf("%.8000s", &stderr),
	}
	switch {
	case ended.ResponseCode == 194: // a reboot
		f.machine.halt()
		return f.run(script, limit)
	case ended.ResponseCode == 137 || ctx.Err() != nil:
		ended.Status, ended.StatusDetails = "TimedOut", "ExecutionTimedOut"
	case ended.ResponseCode == 0:
		ended.Status = "Success"
	}
	return ended
}

// assumeRole gives the role's name as its access key.
func assumeRole(w http.ResponseWriter, r *http.Request) {
	role := strings.TrimPrefix(r.FormValue("RoleArn"), rolePrefix)
	if role != "ada" && role != "eve" || r.FormValue("RoleSessionName") != role {
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprint(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>no such role</Message></Error></ErrorResponse>")
		return
	}
	fmt.Fprintf(w, "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"+
		"<SessionToken>t</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>",
		role, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
}
