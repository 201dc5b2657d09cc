package providertest

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Session is one test's sandbox. It is destroyed when the test ends.
type Session struct {
	Fleet         *Fleet
	Profile, Name string

	t testing.TB
}

// Session returns a new session of a profile.
func (f *Fleet) Session(t testing.TB, profile string) *Session {
	s := &Session{Fleet: f, Profile: profile, Name: rand.Text(), t: t}
	t.Cleanup(func() {
		if r := s.Do(client.Destroy(client.DestroyOptions{}), client.Options{}); r.Error != nil && r.Error.Code != wire.CodeNotFound {
			t.Errorf("destroy the session: %v", r.Error)
		}
	})
	return s
}

// Scope returns the digest for which the provider makes the session's sandbox,
// if its profile is per_session and has no warm pool.
func (s *Session) Scope() wire.Digest {
	s.t.Helper()
	agent, err := creds.Load(s.Fleet.local().AgentCredentials(), wire.RoleAgent)
	must(s.t, err)
	return wire.Heading{Profile: s.Profile, Session: s.Name}.Address(agent.Record, "").Scope(wire.PerSession)
}

// Do returns the result of a request, whatever its status.
func (s *Session) Do(action client.Action, o client.Options) *client.Result {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	o.Profile, o.Session = s.Profile, s.Name
	result, _ := s.Fleet.Client(s.t).Do(ctx, action, o) // the result holds the error
	if ctx.Err() != nil {
		s.t.Fatalf("no result after %v", Patience)
	}
	return result
}

// OK requires an action to complete with exit code 0, and returns its stdout.
func (s *Session) OK(action client.Action) string {
	s.t.Helper()
	r := s.Do(action, client.Options{})
	if r.Status != wire.StatusCompleted || r.ExitCode != 0 {
		s.t.Fatalf("got %s\nwant exit code 0", describe(r))
	}
	return string(r.Stdout)
}

// Want requires a shell command to exit with 0, and exactly this stdout.
func (s *Session) Want(command, stdout string) {
	s.t.Helper()
	if got := s.OK(client.Command(command)); got != stdout {
		s.t.Fatalf("%s\nprinted %.1000q, want %q", command, got, stdout)
	}
}

// Require skips the test if the sandbox lacks a program, or fails it if $CI is true.
func (s *Session) Require(program string) {
	s.t.Helper()
	if s.OK(client.Command("command -v "+program+" || true")) != "" {
		return
	}
	if os.Getenv("CI") == "true" {
		s.t.Fatalf("the sandbox has no %s", program)
	}
	s.t.Skipf("the sandbox has no %s", program)
}

func (s *Session) capabilities() wire.Capabilities {
	s.t.Helper()
	profiles, _, err := s.Fleet.Client(s.t).Profiles(s.t.Context())
	must(s.t, err)
	return profiles[slices.IndexFunc(profiles, func(p wire.Profile) bool { return p.Name == s.Profile })].Capabilities
}

// A job is a command that is running while the test does something else.
type job struct {
	*client.Task
	result *client.Result
	done   chan struct{}
}

// begin returns once a command has written to its stdout. It is cancelled when the test ends.
func (s *Session) begin(command string, o client.Options) *job {
	s.t.Helper()
	printed := make(chan struct{})
	o.Profile, o.Session, o.Stdout = s.Profile, s.Name, onWrite(sync.OnceFunc(func() { close(printed) }))
	task, _, err := s.Fleet.Client(s.t).Start(s.t.Context(), client.Command(command), o)
	must(s.t, err)

	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	j := &job{Task: task, done: make(chan struct{})}
	var waiter conc.WaitGroup
	waiter.Go(func() {
		defer close(j.done)
		j.result, _ = task.Wait(ctx) // the result holds the error
	})
	s.t.Cleanup(func() {
		_ = task.Cancel(ctx) // or else destroying the session reports it
		cancel()
		waiter.Wait()
	})
	select {
	case <-printed:
	case <-j.done:
		s.t.Fatalf("%s ended early: %s", command, describe(j.result))
	}
	return j
}

func (j *job) wait() *client.Result {
	<-j.done
	return j.result
}

// onWrite is a writer that discards, and is called at each write.
type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func python(source string) client.Action { return client.Code("python", source) }

func describe(r *client.Result) string {
	return fmt.Sprintf("%s, exit code %d, stdout %.300q, stderr %.1000q, notices %v, error %v", r.Status, r.ExitCode, r.Stdout, r.Stderr, r.Notices, r.Err())
}

func wantStatus(t testing.TB, r *client.Result, status wire.Status) {
	t.Helper()
	if r.Status != status {
		t.Fatalf("got %s\nwant %s", describe(r), status)
	}
}

func wantRefusal(t testing.TB, r *client.Result, code wire.Code) {
	t.Helper()
	if r.Status != wire.StatusRefused || wire.CodeOf(r.Err()) != code {
		t.Fatalf("got %s\nwant the refusal %s", describe(r), code)
	}
}

// wantNotice returns the notice's message.
func wantNotice(t testing.TB, r *client.Result, code wire.NoticeCode) string {
	t.Helper()
	i := slices.IndexFunc(r.Notices, func(n wire.Notice) bool { return n.Code == code })
	if i < 0 {
		t.Fatalf("got %s\nwant the notice %s", describe(r), code)
	}
	return r.Notices[i].Message
}
